#include "cpu/harness.h"
#include "random_attention.h"

namespace hr::cpu {
namespace {

// Few queries, many, few over several tiles of keys, and several blocks of queries.
AttentionSizes attention_sizes(Random& random, int kind) {
  const auto upto = [&](int64_t most) { return random.between(1, most); };
  switch (kind) {
    case 0: return {upto(2), upto(2), upto(3), upto(2), upto(90), upto(40), upto(70)};
    case 1: return {upto(2), upto(2), upto(2), 6 + upto(24), upto(70), upto(20), upto(36)};
    case 2: return {1, upto(2), upto(3), upto(4), 256 + upto(500), upto(9), upto(25)};
    default: return {1, 1, 2, 120 + upto(9), random.one_in(4) ? 300 : upto(40), upto(3), upto(3)};
  }
}

TEST(Attention, MatchesReferenceOnEveryTarget) {
  Random random(6);
  for (int round = 0; round < 72; round += 72 / rounds_of(72)) {
    const RandomAttention attention(random, attention_sizes(random, round / 12 % 4), round);
    expect_matches(attention.program, attention.inputs, "attention", 2e-5);
  }
}

TEST(Attention, ANanReachesTheQueriesThatTheReferenceSays) {
  Random random(7);
  for (int round = 0; round < 48; ++round) {
    RandomAttention attention(random, attention_sizes(random, round / 12 % 3), round);
    Tensor& spoiled = attention.inputs[random.between(0, 2)];
    static_cast<float*>(spoiled.mutable_data())[random.between(0, spoiled.size() - 1)] = NAN;
    expect_matches(attention.program, attention.inputs, "attention", 2e-5);
  }
}

TEST(Attention, ProjectionsOfOneInputBecomeOneProduct) {
  struct Case {
    std::string_view why;
    int64_t head_size;
    bool is_transposed, is_joined_first;
  };
  constexpr Case kCases[] = {{"whole panels", 32, false, false},
                             {"transposed weights", 32, true, false},
                             {"a partial panel", 5, false, true}};
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.why);
    TestBuilder b;
    const ir::Value x = b.next_input({9, 6});
    const int64_t columns = 2 * c.head_size;
    const auto project = [&](Axes order) {
      const ir::Value w =
          c.is_transposed ? b.transpose(b.weights({columns, 6}), {1, 0}) : b.weights({6, columns});
      const ir::Value y = b.add(b.matmul(x, w), b.weights({columns}));
      return b.transpose(b.reshape(y, {9, 2, c.head_size}), std::move(order));
    };
    const ir::Value scores = b.mul(b.matmul(project({1, 0, 2}), project({1, 2, 0})), 0.02);
    const ir::Value y = b.matmul(b.emit(ir::Op::kSoftmax, {scores}, ir::Softmax{}), project({1, 0, 2}));
    const ir::Program program = ir::run_passes(std::move(b).finish({y}), ir::standard_passes());
    const std::vector<Tensor> inputs = Random(1).inputs_for(program);
    expect_matches(program, inputs, "attention", 2e-5);
    const auto joins_weights = [](const ir::Node& node) {
      return node.op == ir::Op::kConcat && node.type.rank() == 2;
    };
    for (const Isa isa : supported_isas()) {
      EXPECT_THAT(run_on(isa, 1, program, inputs).kernels, testing::ElementsAre("product", "attention"));
      const ir::Program prepared = ir::remove_dead_code(CpuBackend(isa).prepare(program, true, every_node));
      EXPECT_EQ(std::ranges::any_of(prepared.nodes, joins_weights), c.is_joined_first);
    }
  }
}

}  // namespace
}  // namespace hr::cpu
