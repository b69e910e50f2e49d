// Operators that make a tensor out of attributes and shapes.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_constant(Builder& b, const NodeContext& node) {
  if (const auto* value = node.find<Tensor>("value")) return {b.constant(*value)};
  if (const auto* value = node.find<double>("value_float")) return {b.scalar(DType::kFloat32, *value)};
  if (const auto* value = node.find<int64_t>("value_int")) return {b.constant(Tensor::scalar(*value))};
  if (const auto* values = node.find<std::vector<double>>("value_floats")) {
    return {b.constant(convert(Tensor::of(*values), DType::kFloat32))};
  }
  return {b.constant(Tensor::of(node.integers("value_ints")))};
}

Values lower_constant_of_shape(Builder& b, const NodeContext& node) {
  const auto* value = node.find<Tensor>("value");
  const Value fill = value != nullptr ? b.reshape(b.constant(*value), {}) : b.scalar(DType::kFloat32, 0);
  return {b.broadcast(fill, node.integers_in(0))};
}

Values lower_shape(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(node.integer("start", 0)),
                end = std::max(start, bound(node.integer("end", rank)));
  return {b.constant(Tensor::of(Shape(shape.begin() + start, shape.begin() + end)))};
}

Values lower_size(Builder& b, const NodeContext& node) {
  return {b.constant(Tensor::scalar(b.type(node.input(0)).size()))};
}

Values lower_range(Builder& b, const NodeContext& node) {
  const DType dtype = b.dtype(node.input(0));
  const auto operand = [&](size_t i) -> long double {
    return is_float(dtype) ? node.number_in(i) : static_cast<long double>(node.integer_in(i));
  };
  if (operand(2) == 0) fail<ShapeError>("its step is 0");
  long double steps = (operand(1) - operand(0)) / operand(2);
  if (is_float(dtype)) steps = (node.number_in(1) - node.number_in(0)) / node.number_in(2);
  if (!(steps <= kMaxElements)) fail<ShapeError>("it would make ", static_cast<double>(steps), " elements");
  const DType working = size_of(dtype) == 2 && is_float(dtype) ? DType::kFloat32 : dtype;
  const auto scalar = [&](size_t i) { return b.cast(b.reshape(node.input(i), {}), working); };
  const Value counted = b.iota(working, steps > 0 ? static_cast<int64_t>(std::ceil(steps)) : 0);
  return {b.cast(b.add(b.mul(counted, scalar(2)), scalar(0)), dtype)};
}

Values lower_eye_like(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1});
  const Value offset = b.sub(b.iota(DType::kInt64, b.shape(x)[1]), count_along(b, b.shape(x)[0], 0, 2));
  return {b.cast(b.equal(offset, b.integer(node.integer("k", 0))), node.dtype("dtype", b.dtype(x)))};
}

Values lower_one_hot(Builder& b, const NodeContext& node) {
  const int64_t rank = b.rank(node.input(0)) + 1, axis = wrap_axis(node.integer("axis", -1), rank);
  const auto depth = static_cast<int64_t>(std::fmin(std::fmax(node.number_in(1), -1), 0x1p60));
  Value indices = b.expand(b.cast(node.input(0), DType::kInt64), axis);
  if (node.opset() >= 11)
    indices = b.select(b.less(indices, b.integer(0)), b.add(indices, b.integer(depth)), indices);
  const Value values = b.reshape(node.input(2), {2});
  return {b.select(b.equal(indices, count_along(b, depth, axis, rank)), b.pick(values, 0, 1),
                   b.pick(values, 0, 0))};
}

}  // namespace

std::span<const Lowering> constant_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Constant",
       .since = 1,
       .code = lower_constant,
       .inputs = {0, 0},
       .attributes = "value:tensor value_float:float value_floats:floats value_int:int value_ints:ints"},
      {.op = "ConstantOfShape",
       .since = 9,
       .code = lower_constant_of_shape,
       .attributes = "value:tensor",
       .by_value = only_input(0)},
      {.op = "EyeLike", .since = 9, .code = lower_eye_like, .attributes = "dtype:dtype k:int"},
      {.op = "OneHot",
       .since = 9,
       .code = lower_one_hot,
       .inputs = {3, 3},
       .attributes = "axis:int",
       .by_value = only_input(1)},
      {.op = "Range",
       .since = 11,
       .code = lower_range,
       .inputs = {3, 3},
       .attributes = "stash_type:int",
       .by_value = inputs_from(0, 2)},
      {.op = "Shape", .since = 1, .code = lower_shape, .attributes = "start:int end:int"},
      {.op = "Size", .since = 1, .code = lower_size},
  };
  return kTable;
}

}  // namespace hr::lower
