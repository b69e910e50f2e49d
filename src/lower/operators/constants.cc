// Operators that make a tensor out of attributes and shapes.
#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Null unless the constant holds strings.
Prepared prepare_constant(const NodeView& node, StringTable& strings) {
  std::optional<Tensor> tensor;
  if (const auto* value = node.find<Tensor>("value")) tensor = *value;
  if (const auto* text = node.find<std::string>("value_string")) tensor = Tensor::scalar(*text);
  if (const auto* texts = node.find<std::vector<std::string>>("value_strings")) tensor = Tensor::of(*texts);
  if (!tensor || !is_string(tensor->dtype())) return nullptr;
  return std::make_shared<const Tensor>(strings.encode(*tensor));
}

Values lower_constant(Builder& b, const NodeContext& node) {
  if (node.is_prepared()) return {b.constant(node.prepared<Tensor>())};
  if (const auto* value = node.find<Tensor>("value")) return {b.constant(*value)};
  if (const auto* value = node.find<double>("value_float")) return {b.scalar(DType::kFloat32, *value)};
  if (const auto* value = node.find<int64_t>("value_int")) return {b.integer(*value)};
  if (const auto* values = node.find<std::vector<double>>("value_floats"))
    return {b.constant(convert(Tensor::of(*values), DType::kFloat32))};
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
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamped(node.integer("start", 0));
  const int64_t end = std::max(start, clamped(node.integer("end", rank)));
  return {b.constant(Tensor::of(part_of(shape, start, end)))};
}

Values lower_size(Builder& b, const NodeContext& node) { return {b.integer(b.type(node.input(0)).size())}; }

// (limit - start) / delta
long double range_steps(const NodeContext& node, DType dtype) {
  if (is_float(dtype)) {
    if (node.number_in(2) == 0) fail<ShapeError>("its step is 0");
    return (node.number_in(1) - node.number_in(0)) / node.number_in(2);
  }
  // A long double holds any int64, and the difference of two.
  const auto operand = [&](size_t input) { return static_cast<long double>(node.integer_in(input)); };
  if (operand(2) == 0) fail<ShapeError>("its step is 0");
  return (operand(1) - operand(0)) / operand(2);
}

Values lower_range(Builder& b, const NodeContext& node) {
  const DType dtype = b.dtype(node.input(0));
  const long double steps = range_steps(node, dtype);
  if (std::isnan(steps) || steps > kMaxElements)
    fail<ShapeError>("it would make ", static_cast<double>(steps), " elements");
  const int64_t count = steps > 0 ? static_cast<int64_t>(std::ceil(steps)) : 0;

  const DType working = is_half(dtype) ? DType::kFloat32 : dtype;
  const Value start = b.cast(b.reshape(node.input(0), {}), working);
  const Value delta = b.cast(b.reshape(node.input(2), {}), working);
  return {b.cast(b.add(b.mul(b.iota(working, count), delta), start), dtype)};
}

Values lower_eye_like(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1});
  const Value column = b.iota(DType::kInt64, b.shape(x)[1]);
  const Value row = count_along(b, b.shape(x)[0], 0, 2);
  const Value is_on_diagonal = b.equal(b.sub(column, row), b.integer(node.integer("k", 0)));
  return {b.cast(is_on_diagonal, node.dtype("dtype", b.dtype(x)))};
}

Values lower_one_hot(Builder& b, const NodeContext& node) {
  const int64_t rank = b.rank(node.input(0)) + 1;
  const int64_t axis = wrap_axis(node.integer("axis", -1), rank);
  // The depth may be any float. Within these bounds the cast is defined, and a bad size is refused later.
  const auto depth = static_cast<int64_t>(std::fmin(std::fmax(node.number_in(1), -1), 0x1p60));
  Value indices = b.expand(b.cast(node.input(0), DType::kInt64), axis);
  if (node.opset() >= 11) {
    const Value is_from_end = b.less(indices, b.integer(0));
    indices = b.select(is_from_end, b.add(indices, b.integer(depth)), indices);
  }
  const Value off_and_on = b.reshape(node.input(2), {2});
  const Value is_hot = b.equal(indices, count_along(b, depth, axis, rank));
  return {b.select(is_hot, b.pick(off_and_on, 0, 1), b.pick(off_and_on, 0, 0))};
}

}  // namespace

std::span<const Lowering> constant_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Constant",
       .since = 1,
       .code = lower_constant,
       .inputs = {0, 0},
       .attributes = "value:tensor value_float:float value_floats:floats value_int:int value_ints:ints "
                     "value_string:string value_strings:strings",
       .prepare = prepare_constant},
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
