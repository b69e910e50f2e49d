#include "cuda/harness.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Value;

constexpr DType kSizes[] = {DType::kUInt8, DType::kFloat16, DType::kFloat32, DType::kFloat64};

Shape random_shape(Random& random, int64_t rank) {
  constexpr int64_t kChoices[] = {1, 2, 3, 4, 8, 16, 33, 40};
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis)
    shape.push_back(kChoices[random.between(0, product(shape) > 300 ? 3 : 7)]);
  return shape;
}

TEST(CudaMovement, TransposesAndSlicesOfRandomShapes) {
  Random random(3);
  TestBuilder b;
  ir::Values outputs;
  for (int round = 0; round < 40; ++round) {
    const Value x =
        b.next_input(random_shape(random, random.between(2, 4)), round < 4 ? kSizes[round] : DType::kFloat32);
    Axes order = axis_range(0, b.rank(x));
    for (int64_t i = b.rank(x) - 1; i > 0; --i) std::swap(order[i], order[random.between(0, i)]);
    const int64_t axis = random.between(0, b.rank(x) - 1);
    const int64_t size = b.shape(x)[axis];
    outputs.push_back(b.transpose(x, order));
    outputs.push_back(random.one_in(3) ? b.slice(x, axis, size - 1, ceil_div(size, 2), -2)
                                       : b.slice(x, axis, size / 2, size - size / 2));
    outputs.push_back(b.broadcast(b.slice(x, axis, 0, 1), b.shape(x)));
  }
  expect_matches(b, outputs, "transpose", 0);
}

TEST(CudaMovement, PadsAndConcatenates) {
  for (const DType dtype : {DType::kUInt8, DType::kFloat32}) {
    TestBuilder b;
    const Value x = b.next_input({2, 5, 12}, dtype);
    const Value y = b.next_input({2, 5, 7}, dtype);
    const Value none = b.next_input({2, 5, 0}, dtype);
    ir::Values many(19, x);
    many[17] = y;
    expect_matches(b,
                   {b.pad(x, {{1, 0, 2}, {0, 3, 1}}, b.next_input({}, dtype)), b.concat({x, none, y}, 2),
                    b.concat({x, x}, 1), b.concat({y, y}, 0), b.concat(many, 2)},
                   "concat", 0);
  }
}

TEST(CudaMovement, GathersWithIndicesFromEitherEnd) {
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    TestBuilder b;
    const Value x = b.next_input({3, 4, 5, 8});
    const auto indices = [&](const Shape& shape) { return b.add(b.next_input(shape, dtype), -1); };
    expect_matches(b,
                   {b.gather(x, indices({2, 3}), 1), b.gather(x, indices({7}), 3),
                    b.emit(Op::kGatherElements, {x, indices({2, 4, 9, 7})}, ir::AlongAxis{2}),
                    b.emit(Op::kGatherNd, {x, indices({6, 2})}, ir::AlongAxis{0}),
                    b.emit(Op::kGatherNd, {x, indices({3, 2, 5, 3})}, ir::AlongAxis{1})},
                   "gather", 0);
  }
}

TEST(CudaMovement, Resamples) {
  TestBuilder b;
  const Value x = b.next_input({2, 3, 7});
  expect_matches(
      b,
      {b.emit(Op::kResample, {x, b.next_input({5, 2}, DType::kInt64), b.weights({5, 2})}, ir::AlongAxis{1})},
      "resample", 1e-6);
}

}  // namespace
}  // namespace hr::cuda
