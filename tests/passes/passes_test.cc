#include "passes/passes.h"

#include <numbers>

#include "ir/reference.h"
#include "support.h"

namespace hr::ir {
namespace {

using testing::ElementsAre;

// Checks that the passes keep the meaning, and gives the operations that a run would be left with.
std::vector<std::string_view> optimise(TestBuilder& b, const Values& outputs) {
  const Program before = std::move(b).finish(outputs);
  const Program after =
      remove_dead_code(fuse_elementwise(run_passes(before, standard_passes(), /*verify_each=*/true)));
  const std::vector<Tensor> inputs = hr::Random(1).inputs_for(before);
  const std::vector<Tensor> expected = evaluate(before, before.outputs, inputs);
  const std::vector<Tensor> actual = evaluate(after, after.outputs, inputs);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(all_close(actual[i], expected[i], 1e-4));
  std::vector<std::string_view> left;
  for (const Node& node : after.nodes) {
    if (!node.is_constant && node.op != Op::kInput && node.op != Op::kReshape)
      left.push_back(name_of(node.op));
  }
  return left;
}

// As lowering writes it, on channels-first data.
Value conv(TestBuilder& b, Value x, int64_t filters) {
  const Value last = b.move_axis(x, 1, 3);
  const Conv attrs = {square_window(b.shape(last), 3, 1, 1, 1, 1)};
  return b.move_axis(b.emit(Op::kConv, {last, b.mul(b.weights({3, 3, b.shape(x)[1], filters}), 0.2)}, attrs),
                     3, 1);
}

Value batch_norm(TestBuilder& b, Value x) {
  const Shape per_channel = {b.shape(x)[1], 1, 1};
  return b.add(b.mul(x, b.weights(per_channel)), b.weights(per_channel));
}

Value relu(TestBuilder& b, Value x) { return b.clamp(x, 0, INFINITY); }

TEST(Passes, AResidualBlockBecomesItsConvolutions) {
  TestBuilder b;
  const Value stem = relu(b, batch_norm(b, conv(b, b.next_input({2, 3, 5, 5}), 4)));
  const Value block = relu(b, b.add(batch_norm(b, conv(b, stem, 4)), stem));
  EXPECT_THAT(optimise(b, {b.reduce(Reduction::kMean, block, {2, 3})}),
              ElementsAre("transpose", "conv", "conv", "reduce"));
}

TEST(Passes, ChannelsStayLastThroughGatesSlicesPadsAndJoins) {
  TestBuilder b;
  const Value x = conv(b, b.next_input({1, 3, 6, 5}), 4);
  const Value gated = b.mul(b.unary(Op::kSigmoid, b.reduce(Reduction::kMean, x, {2, 3})), x);
  const Value padded = b.pad(b.slice(gated, 2, 1, 4), {{0, 0, 2, 0}, {0, 1, 0, 0}}, b.scalar_like(x, 0));
  EXPECT_EQ(std::ranges::count(optimise(b, {conv(b, b.concat({padded, x}, 1), 2)}), "transpose"), 2);
}

TEST(Passes, ChannelsStayLastThroughAShuffle) {
  TestBuilder b;
  const Value groups = b.reshape(conv(b, b.next_input({2, 3, 4, 5}), 6), {2, 2, 3, 4, 5});
  const Value shuffled = b.reshape(b.transpose(groups, {0, 2, 1, 3, 4}), {2, 6, 4, 5});
  EXPECT_THAT(optimise(b, {conv(b, b.slice(shuffled, 1, 3, 3), 4)}),
              ElementsAre("transpose", "conv", "transpose", "slice", "conv", "transpose"));
}

TEST(Passes, AnImageIsTransposedBeforeItIsEnlarged) {
  TestBuilder b;
  const Value indices = b.constant(Tensor::of(Shape{0, 1, 0, 1, 1, 2, 1, 2, 2, 2}, {5, 2}));
  const Values operands = {conv(b, b.next_input({2, 3, 3, 5}), 6), indices, b.weights({5, 2})};
  EXPECT_THAT(optimise(b, {b.emit(Op::kResample, operands, AlongAxis{2})}),
              ElementsAre("transpose", "conv", "transpose", "resample"));
}

TEST(Passes, AProductThatIsReadTwiceKeepsItsOwnValue) {
  TestBuilder b;
  const Value product = b.matmul(b.next_input({3, 9}), b.weights({9, 8}));
  EXPECT_THAT(optimise(b, {relu(b, product), b.mul(product, b.weights({8}))}),
              ElementsAre("matmul", "clamp", "mul"));
}

TEST(Passes, AScaleAfterAnActivationIsNotFolded) {
  TestBuilder b;
  const Value y = b.mul(relu(b, b.matmul(b.next_input({3, 9}), b.weights({9, 8}))), b.weights({8}));
  EXPECT_THAT(optimise(b, {y}), ElementsAre("matmul", "mul"));
}

TEST(Passes, SpelledOutLayerNormIsRecognised) {
  TestBuilder b;
  const Value x = b.next_input({2, 3, 70});
  const auto centred = [&] { return b.sub(x, b.reduce(Reduction::kMean, x, {2})); };
  const Value variance = b.reduce(Reduction::kMean, b.mul(centred(), centred()), {2});
  const Value normal = b.div(centred(), b.unary(Op::kSqrt, b.add(variance, 1e-5)));
  EXPECT_THAT(optimise(b, {b.add(b.weights({70}), b.mul(normal, b.weights({70})))}),
              ElementsAre("layer_norm"));
}

TEST(Passes, GeluIsRecognisedOnlyWithItsOwnConstants) {
  for (const auto& [divisor, expected] : {std::pair(std::numbers::sqrt2, "gelu"), {1.41, "fused"}}) {
    TestBuilder b;
    const Value x = b.next_input({100});
    const Value gate = b.add(b.unary(Op::kErf, b.div(x, b.scalar_like(x, divisor))), 1);
    EXPECT_THAT(optimise(b, {b.mul(b.mul(x, gate), 0.5)}), ElementsAre(expected));
  }
}

TEST(Passes, FusionDoesNotRepeatWorkUnderABroadcast) {
  TestBuilder b;
  const Value small = b.unary(Op::kExp, b.next_input({1, 9}));
  EXPECT_THAT(optimise(b, {b.unary(Op::kAbs, b.add(b.next_input({50, 9}), small))}),
              ElementsAre("exp", "fused"));
}

TEST(Passes, ALongChainIsCutIntoFormulasThatFit) {
  TestBuilder b;
  Value x = b.next_input({7});
  for (int i = 0; i < 40; ++i) x = b.add(b.unary(Op::kSin, x), b.next_input({7}));
  EXPECT_THAT(optimise(b, {x}), testing::AllOf(testing::SizeIs(6), testing::Each("fused")));
}

}  // namespace
}  // namespace hr::ir
