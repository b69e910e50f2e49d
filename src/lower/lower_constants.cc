// Operators that make a tensor out of attributes and shapes.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

Values lower_constant(Builder& b, const Call& call) {
  if (const auto* value = call.find<Tensor>("value")) return {b.constant(*value)};
  if (const auto* value = call.find<double>("value_float")) return {b.scalar(DType::kFloat32, *value)};
  if (const auto* value = call.find<int64_t>("value_int")) return {b.constant(Tensor::scalar(*value))};
  if (const auto* values = call.find<std::vector<double>>("value_floats")) {
    return {b.constant(convert(Tensor::of(*values), DType::kFloat32))};
  }
  return {b.constant(Tensor::of(call.integers("value_ints")))};
}

Values lower_constant_of_shape(Builder& b, const Call& call) {
  const auto* value = call.find<Tensor>("value");
  const Value fill = value != nullptr ? b.reshape(b.constant(*value), {}) : b.scalar(DType::kFloat32, 0);
  return {b.broadcast(fill, call.integers_in(0))};
}

Values lower_shape(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0)),
                end = std::max(start, bound(call.integer("end", rank)));
  return {b.constant(Tensor::of(Shape(shape.begin() + start, shape.begin() + end)))};
}

Values lower_size(Builder& b, const Call& call) {
  return {b.constant(Tensor::scalar(b.type(call.input(0)).size()))};
}

Values lower_range(Builder& b, const Call& call) {
  const DType dtype = b.dtype(call.input(0));
  const auto operand = [&](size_t i) -> long double {
    return is_float(dtype) ? call.number_in(i) : static_cast<long double>(call.integer_in(i));
  };
  if (operand(2) == 0) fail<ShapeError>("its step is 0");
  long double steps = (operand(1) - operand(0)) / operand(2);
  if (is_float(dtype)) steps = (call.number_in(1) - call.number_in(0)) / call.number_in(2);
  if (!(steps <= kMaxElements)) fail<ShapeError>("it would make ", static_cast<double>(steps), " elements");
  const DType working = size_of(dtype) == 2 && is_float(dtype) ? DType::kFloat32 : dtype;
  const auto scalar = [&](size_t i) { return b.cast(b.reshape(call.input(i), {}), working); };
  const Value counted = b.iota(working, steps > 0 ? static_cast<int64_t>(std::ceil(steps)) : 0);
  return {b.cast(b.add(b.mul(counted, scalar(2)), scalar(0)), dtype)};
}

Values lower_eye_like(Builder& b, const Call& call) {
  const Value x = call.input(0, {-1, -1});
  const Value offset = b.sub(b.iota(DType::kInt64, b.shape(x)[1]), count_along(b, b.shape(x)[0], 0, 2));
  return {b.cast(b.equal(offset, b.integer(call.integer("k", 0))), call.dtype("dtype", b.dtype(x)))};
}

Values lower_one_hot(Builder& b, const Call& call) {
  const int64_t rank = b.rank(call.input(0)) + 1, axis = wrap_axis(call.integer("axis", -1), rank);
  const auto depth = static_cast<int64_t>(std::fmin(std::fmax(call.number_in(1), -1), 0x1p60));
  Value indices = b.expand(b.cast(call.input(0), DType::kInt64), axis);
  if (call.opset() >= 11)
    indices = b.select(b.less(indices, b.integer(0)), b.add(indices, b.integer(depth)), indices);
  const Value values = b.reshape(call.input(2), {2});
  return {b.select(b.equal(indices, count_along(b, depth, axis, rank)), b.pick(values, 0, 1),
                   b.pick(values, 0, 0))};
}

}  // namespace

std::span<const Lowering> constant_lowerings() {
  static constexpr Lowering kTable[] = {
      {"Constant",
       1,
       lower_constant,
       {0, 0},
       "value:t value_float:f value_floats:F value_int:i value_ints:I"},
      {"ConstantOfShape", 9, lower_constant_of_shape, {1, 1}, "value:t", only_input(0)},
      {"EyeLike", 9, lower_eye_like, {1, 1}, "dtype:d k:i"},
      {"OneHot", 9, lower_one_hot, {3, 3}, "axis:i", only_input(1)},
      {"Range", 11, lower_range, {3, 3}, "stash_type:i", inputs_from(0, 2)},
      {"Shape", 1, lower_shape, {1, 1}, "start:i end:i"},
      {"Size", 1, lower_size},
  };
  return kTable;
}

}  // namespace hr::lower
