#include "cpu/harness.h"

namespace hr::cpu {
namespace {

TEST(Attention, MatchesReferenceOnEveryTarget) {
  Random random(6);
  for (int round = 0; round < 60; ++round) {
    const int64_t batch = random.between(1, 2);
    const int64_t heads = random.between(1, 3);
    const int64_t depth = random.between(1, 40);
    const int64_t width = random.between(1, 70);
    const int64_t queries = random.between(1, round % 2 == 0 ? 4 : 110);
    const int64_t keys = random.between(1, 90);
    TestBuilder b;
    ir::Values operands;
    // Adds an input that holds `shape` with its axes in the order `stored`.
    const auto add_view = [&](const Shape& shape, const Axes& stored) {
      operands.push_back(b.next_input(permute(shape, stored)));
      return ir::Attention::View{shape, permute(dense_strides(permute(shape, stored)), inverse(stored)), 0};
    };
    const auto plain_or = [&](const Axes& other) { return random.one_in(2) ? Axes{0, 1, 2, 3} : other; };
    const ir::Attention attrs = {.q = add_view({batch, heads, queries, depth}, plain_or({0, 2, 1, 3})),
                                 .k = add_view({batch, heads, depth, keys}, plain_or({0, 3, 1, 2})),
                                 .v = add_view({batch, heads, keys, width}, plain_or({0, 2, 1, 3})),
                                 .scale = 0.3F,
                                 .zeroes_nans = false,
                                 .order = plain_or({0, 2, 1, 3})};
    const bool has_bias = round % 3 > 0;
    const bool has_mask = has_bias && round % 5 < 2;
    if (has_bias) operands.push_back(b.next_input({batch, 1, round % 3 == 1 ? 1 : queries, keys}));
    if (has_mask) {
      const ir::Value draws = b.next_input({round % 5 == 0 ? 1 : heads, queries, keys});
      operands.push_back(b.less(draws, b.scalar_like(draws, 0)));
    }
    expect_matches(b, b.emit(ir::Op::kAttention, operands, attrs), "attention", 2e-5);
  }
}

}  // namespace
}  // namespace hr::cpu
