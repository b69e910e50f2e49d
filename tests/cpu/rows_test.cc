#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

constexpr int64_t kLengths[] = {1, 2, 7, 8, 9, 15, 16, 17, 63, 64, 65, 100, 1027, 17001};

TEST(Softmax, RaggedRows) {
  for (const int64_t length : kLengths) {
    for (const bool log : {false, true}) {
      TestBuilder b;
      expect_matches(b, b.emit(Op::kSoftmax, {b.mul(b.next_input({5, length}), 20)}, ir::Softmax{log}),
                     "softmax", 2e-6);
    }
  }
}

TEST(Softmax, MasksAndHugeValues) {
  const Tensor x = Tensor::of<float>({1e30F, 1e30F, 0, -INFINITY, 1, 2, -3.4e38F, -3.4e38F, -3.4e38F, 1, NAN,
                                      2, -INFINITY, -INFINITY, -INFINITY},
                                     {5, 3});
  TestBuilder b;
  const Value y = b.emit(Op::kSoftmax, {b.next_input(x.shape())}, ir::Softmax{});
  expect_matches(std::move(b).finish({y}), {x}, "softmax", 1e-6);
}

TEST(LayerNorm, RaggedRowsWithALargeMean) {
  for (const int64_t length : kLengths) {
    for (const bool centres : {true, false}) {
      TestBuilder b;
      const Value x = b.add(b.next_input({5, length}), 100);
      const ir::Norm norm = {1e-2F, centres};
      expect_matches(b, b.emit(Op::kLayerNorm, {x, b.next_input({length}), b.next_input({length})}, norm),
                     "layer_norm", 2e-4);
    }
  }
}

TEST(Reduce, EveryKindOverEverySetOfAxes) {
  Random random(1);
  using ir::Reduction;
  for (const Reduction::Kind kind :
       {Reduction::kSum, Reduction::kMean, Reduction::kProduct, Reduction::kMax, Reduction::kMin}) {
    for (int chosen = 1; chosen < 16; ++chosen) {
      const Shape shape = {random.between(1, 3), random.between(1, 11), random.between(2, 9),
                           random.between(1, 80)};
      Axes axes = axis_range(0, 4);
      std::erase_if(axes, [&](int64_t axis) { return (chosen >> axis & 1) == 0; });
      TestBuilder b;
      const Value x = b.add(b.mul(b.next_input(shape), 0.01), 1);
      const Value y = b.reduce(kind, x, axes);
      Tensor input = random.normal(shape);
      if (chosen % 4 == 1) input.mutable_values<float>()[random.between(0, input.size() - 1)] = NAN;
      expect_matches(std::move(b).finish({y}), {input}, "reduce", 2e-5);
    }
  }
}

TEST(Reduce, ALongSumKeepsItsDigits) {
  for (const Shape& shape : {Shape{1, 2000003, 1}, {1, 700001, 3}}) {
    TestBuilder b;
    expect_matches(b, b.reduce(ir::Reduction::kMean, b.add(b.next_input(shape), 10), {1}), "reduce", 2e-6);
  }
}

}  // namespace
}  // namespace hr::cpu
