// The types of operations that combine elements along axes or within windows.
#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

Type reduce(const Node& node, const Operands& in) {
  const Axes& axes = node.get<Reduction>().axes;
  HR_ASSERT(std::ranges::adjacent_find(axes, std::greater_equal<>()) == axes.end());
  Type result = in[0];
  if (node.get<Reduction>().widens) {
    HR_ASSERT(result.dtype == DType::kUInt8);
    result.dtype = DType::kFloat32;
  }
  for (const int64_t axis : axes) result.shape[checked_axis(axis, result)] = 1;
  return result;
}

Type arg_max(const Node& node, const Operands& in) {
  const int64_t axis = checked_axis(node.get<ArgMax>().axis, in[0]);
  Shape shape = in[0].shape;
  if (shape[axis] == 0) fail<ShapeError>("axis ", axis, " of shape ", shape, " is empty");
  shape[axis] = 1;
  return {DType::kInt64, shape};
}

Type top_k(const Node& node, const Operands& in) {
  const auto& attrs = node.get<TopK>();
  const int64_t axis = checked_axis(attrs.axis, in[0]);
  Shape shape = in[0].shape;
  if (attrs.count < 0 || attrs.count > shape[axis])
    fail<ShapeError>("it cannot pick ", attrs.count, " of ", shape[axis], " values");
  shape[axis] = attrs.count;
  return {DType::kInt64, shape};
}

Type cumulate(const Node& node, const Operands& in) {
  checked_axis(node.get<Cumulative>().axis, in[0]);
  return in[0];
}

// Any further operands have one value for each place on the last axis.
Type normalisation(const Node&, const Operands& in) {
  expect_float(in[0]);
  HR_ASSERT(in[0].rank() > 0);
  for (size_t i = 1; i < in.size(); ++i) {
    expect_same_dtype(in[0], in[i]);
    HR_ASSERT(in[i].shape == Shape{in[0].shape.back()});
  }
  return in[0];
}

Type pool(const Node& node, const Operands& in) {
  const bool is_max_of_bytes =
      node.op == Op::kPool && node.get<Pool>().kind == Pool::kMax && in[0].dtype == DType::kUInt8;
  if (!is_max_of_bytes) expect_float(in[0]);
  return windowed(node.get<Pool>().window, in[0], in[0].shape.back());
}

Type resample(const Node& node, const Operands& in) {
  const Type& indices = in[1];
  const Type& weights = in[2];
  expect_float(in[0]);
  HR_ASSERT(indices.rank() == 2 && indices.dtype == DType::kInt64);
  HR_ASSERT(weights == (Type{in[0].dtype, indices.shape}));
  Type result = in[0];
  result.shape[checked_axis(node.get<AlongAxis>().axis, result)] = indices.shape[0];
  return result;
}

Type roi_align(const Node& node, const Operands& in) {
  const auto& attrs = node.get<RoiAlign>();
  const Type& x = in[0];
  const Type& boxes = in[1];
  const Type& images = in[2];
  expect_float(x);
  expect_same_dtype(x, boxes);
  expect_indices(images);
  HR_ASSERT(x.rank() == 4);
  const Shape expected = {images.size(), 4};
  if (boxes.shape != expected)
    fail<ShapeError>("the boxes have shape ", boxes.shape, ", but must be ", expected);
  return {x.dtype, {images.size(), attrs.height, attrs.width, x.shape[3]}};
}

Type roi_align_gradient(const Node& node, const Operands& in) {
  HR_ASSERT(in[3] == roi_align(node, in));
  return in[0];
}

Type fourier(const Node&, const Operands& in) {
  expect_float(in[0]);
  HR_ASSERT(in[0].rank() >= 2 && in[0].shape.back() == 2);
  return in[0];
}

}  // namespace

Rule reduction_rule(Op op) {
  switch (op) {
    case Op::kReduce: return reduce;
    case Op::kArgMax: return arg_max;
    case Op::kTopK: return top_k;
    case Op::kCumulate: return cumulate;
    case Op::kSoftmax:
    case Op::kBatchNorm:
    case Op::kLayerNorm: return normalisation;
    case Op::kPool:
    case Op::kMaxPoolIndices: return pool;
    case Op::kResample: return resample;
    case Op::kRoiAlign: return roi_align;
    case Op::kRoiAlignGradient: return roi_align_gradient;
    case Op::kFourier: return fourier;
    default: return nullptr;
  }
}

}  // namespace hr::ir::typing
