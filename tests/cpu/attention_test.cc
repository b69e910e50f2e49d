#include "cpu/harness.h"

namespace hr::cpu {
namespace {

TEST(Attention, MatchesReferenceOnEveryTarget) {
  Random random(6);
  for (int round = 0; round < 60; ++round) {
    const int64_t batch = random.between(1, 2), heads = random.between(1, 3), depth = random.between(1, 40),
                  width = random.between(1, 70);
    const int64_t queries = random.between(1, round % 2 == 0 ? 4 : 110), keys = random.between(1, 90);
    TestBuilder b;
    ir::Values operands;
    const auto view = [&](const Shape& shape, const Axes& stored) {
      operands.push_back(b.next_input(permute(shape, stored)));
      return ir::Attention::View{shape, permute(dense_strides(permute(shape, stored)), inverse(stored)), 0};
    };
    const auto either = [&](const Axes& other) { return random.one_in(2) ? Axes{0, 1, 2, 3} : other; };
    const ir::Attention attrs = {view({batch, heads, queries, depth}, either({0, 2, 1, 3})),
                                 view({batch, heads, depth, keys}, either({0, 3, 1, 2})),
                                 view({batch, heads, keys, width}, either({0, 2, 1, 3})),
                                 0.3F,
                                 false,
                                 either({0, 2, 1, 3})};
    if (round % 3 > 0) operands.push_back(b.next_input({batch, 1, round % 3 == 1 ? 1 : queries, keys}));
    if (round % 3 > 0 && round % 5 < 2) {
      const ir::Value draws = b.next_input({round % 5 == 0 ? 1 : heads, queries, keys});
      operands.push_back(b.less(draws, b.scalar_like(draws, 0)));
    }
    expect_matches(b, b.emit(ir::Op::kAttention, operands, attrs), "attention", 2e-5);
  }
}

}  // namespace
}  // namespace hr::cpu
