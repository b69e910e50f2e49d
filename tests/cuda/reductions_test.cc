#include "cuda/harness.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Reduction;
using ir::Value;

TEST(CudaReductions, OverAnyAxes) {
  struct Case {
    std::string_view why;
    Shape shape;
    Axes axes;
  };
  const Case kCases[] = {{"short rows share a block", {70, 5}, {1}},
                         {"a long row takes a block", {3, 1500}, {1}},
                         {"a global pool", {2, 49, 70}, {1}},
                         {"axes that are apart", {4, 5, 6, 7}, {0, 2}},
                         {"nothing to add", {9, 1}, {1}},
                         {"one result is made in pieces", {40'001}, {0}},
                         {"and so are a few across", {9001, 3}, {0}}};
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.why);
    TestBuilder b;
    const Value x = b.next_input(c.shape);
    expect_matches(b, {b.reduce(Reduction::kMean, x, c.axes), b.reduce(Reduction::kMax, x, c.axes)}, "reduce",
                   1e-6);
  }
}

TEST(CudaReductions, OfOtherKindsAndTypes) {
  TestBuilder b;
  const Value whole = b.add(b.next_input({6, 40}, DType::kInt32), -3);
  const Value flags = b.next_input({50, 2}, DType::kBool);
  expect_matches(b,
                 {b.reduce(Reduction::kProduct, whole, {1}), b.reduce(Reduction::kMean, whole, {0}),
                  b.reduce(Reduction::kMax, whole, {0}), b.reduce(Reduction::kMin, flags, {1}),
                  b.reduce(Reduction::kMax, flags, {1}),
                  b.reduce(Reduction::kSum, b.next_input({3, 300}, DType::kFloat64), {1}),
                  b.emit(Op::kCumulate, {whole}, ir::Cumulative{ir::Cumulative::kSum, 1}),
                  b.emit(Op::kCumulate, {b.next_input({4, 9, 3}, DType::kFloat64)},
                         ir::Cumulative{ir::Cumulative::kProduct, 1})},
                 "cumulate", 1e-12);
}

TEST(CudaReductions, SearchesBreakTiesAndFindNans) {
  for (const Shape& shape : {Shape{300, 7}, Shape{2, 30'000}}) {
    Tensor values = convert(Random(2).tensor({DType::kInt32, shape}), DType::kFloat32);
    values.mutable_values<float>()[9] = values.mutable_values<float>()[11] = NAN;
    TestBuilder b;
    const Value x = b.next_input(shape);
    const ir::Values outputs = {b.emit(Op::kArgMax, {x}, ir::ArgMax{1, false, false}),
                                b.emit(Op::kArgMax, {x}, ir::ArgMax{1, true, true}),
                                b.emit(Op::kArgMax, {x}, ir::ArgMax{0, false, false})};
    expect_matches(std::move(b).finish(outputs), {values}, "reduce", 0);
  }
}

TEST(CudaRows, SoftmaxAndLayerNormAtAnyWidth) {
  for (const int64_t count : {1, 3, 32, 77, 384, 2050}) {
    TestBuilder b;
    // Made by a step, so that each may overwrite its operand.
    const auto x = [&, given = b.next_input({11, count})] { return b.add(b.mul(given, 3), 10); };
    expect_matches(
        b,
        {b.emit(Op::kSoftmax, {x()}, ir::Softmax{}), b.emit(Op::kSoftmax, {x()}, ir::Softmax{true}),
         b.emit(Op::kLayerNorm, {x(), b.weights({count}), b.weights({count})}, ir::Norm{1e-5F}),
         b.emit(Op::kLayerNorm, {x(), b.weights({count}), b.weights({count})},
                ir::Norm{1e-5F, /*centres=*/false})},
        "layer_norm", 1e-5);
  }
}

TEST(CudaRows, SoftmaxOfInfinitiesAndNans) {
  TestBuilder b;
  const Value x = b.next_input({4, 3});
  const ir::Values outputs = {b.emit(Op::kSoftmax, {x}, ir::Softmax{}),
                              b.emit(Op::kSoftmax, {x}, ir::Softmax{true})};
  const std::vector<float> values = {-INFINITY, 0,   1, -INFINITY, -INFINITY, -INFINITY,
                                     1,         NAN, 2, INFINITY,  1e30F,     0};
  expect_matches(std::move(b).finish(outputs), {Tensor::of(values, {4, 3})}, "softmax", 1e-6);
}

}  // namespace
}  // namespace hr::cuda
