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
    case 2: return {1, upto(2), upto(3), upto(4), 256 + upto(500), upto(9), upto(9)};
    default: return {1, 1, 2, 120 + upto(9), random.one_in(4) ? 300 : upto(40), upto(3), upto(3)};
  }
}

TEST(Attention, MatchesReferenceOnEveryTarget) {
  Random random(6);
  for (int round = 0; round < 72; ++round) {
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

}  // namespace
}  // namespace hr::cpu
