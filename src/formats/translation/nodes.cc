#include "formats/translation/nodes.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "graph/graph_builder.h"

namespace hr::translation {

Values multi_op(const std::string& type, const Arguments& inputs, size_t outputs, Attributes attributes) {
  const auto first_value = std::ranges::find_if(inputs, is_given, &Argument::value);
  HR_ASSERT(first_value != inputs.end());
  GraphBuilder& graph = GraphBuilder::of(first_value->value);
  Values values;
  for (const Argument& input : inputs)
    values.push_back(input.tensor ? graph.constant(*input.tensor, "") : input.value);
  return graph.op({.op = type, .attributes = std::move(attributes)}, values, outputs);
}

Value op(const std::string& type, const Arguments& inputs, Attributes attributes) {
  return multi_op(type, inputs, 1, std::move(attributes))[0];
}

Value constant(const Value& neighbour, const Tensor& tensor) {
  return GraphBuilder::of(neighbour).constant(tensor, "");
}

Value cast(const Value& x, DType to) {
  return x.dtype() == to ? x : op("Cast", {x}, {{"to", onnx_code_of(to)}});
}

Value transpose(const Value& x, const Axes& order) { return op("Transpose", {x}, {{"perm", order}}); }

Axes moving_axes(int64_t rank, int64_t from, int64_t count, int64_t to) {
  Axes order = axis_range(0, rank);
  order.erase(order.begin() + from, order.begin() + from + count);
  const Axes moved = axis_range(from, from + count);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return order;
}

Value reshape(const Value& x, const Argument& shape) { return op("Reshape", {x, shape}, {{"allowzero", 1}}); }

Value flatten(const Value& x) { return op("Reshape", {x, Shape{-1}}); }

Value as_scalar(const Value& x) { return reshape(x, Shape()); }

Value unsqueeze(const Value& x, const Axes& axes) { return axes.empty() ? x : op("Unsqueeze", {x, axes}); }

Value squeeze(const Value& x, const Axes& axes) { return axes.empty() ? x : op("Squeeze", {x, axes}); }

Value slice(const Value& x, int64_t begin, int64_t end, int64_t axis) {
  return op("Slice", {x, Shape{begin}, Shape{end}, Shape{axis}});
}

// The end of the range that holds only `index`, which may count from the end.
static int64_t end_after(int64_t index) { return index == -1 ? kToEnd : index + 1; }

Value pick(const Value& x, int64_t index, int64_t axis) {
  return squeeze(slice(x, index, end_after(index), axis), {axis});
}

Value gather(const Argument& x, const Argument& indices, int64_t axis) {
  return op("Gather", {x, indices}, {{"axis", axis}});
}

Value concat(const Arguments& parts, int64_t axis) { return op("Concat", parts, {{"axis", axis}}); }

Value shape_of(const Value& x, int64_t begin, int64_t end) {
  return op("Shape", {x}, {{"start", begin}, {"end", end}});
}

Value shape_after(const Value& x, const Value& leading) {
  const Value leading_rank = shape_of(shape_of(leading));
  return op("Slice", {shape_of(x), leading_rank, Shape{kMaxRank}});
}

Value size_along(const Value& x, int64_t axis) { return shape_of(x, axis, end_after(axis)); }

Value iota(const Value& end) {
  return op("Range", {Tensor::scalar<int64_t>(0), as_scalar(end), Tensor::scalar<int64_t>(1)});
}

Value filled(const Value& like, double number, const Value& shape) {
  return op("Expand", {like.constant_like(number), shape});
}

Value reduce(const std::string& kind, const Value& x, const Axes& axes) {
  return op("Reduce" + kind, {x, axes});
}

Value less(const Value& a, const Value& b) { return op("Less", {a, b}); }

Value is_negative(const Value& x) { return less(x, x.constant_like(0)); }

Value where(const Value& condition, const Value& yes, const Value& no) {
  return op("Where", {condition, yes, no});
}

Value at_least(const Value& x, double low) { return op("Clip", {x, x.constant_like(low)}); }

Value clamp(const Value& x, double low, double high) {
  return op("Clip", {x, x.constant_like(low), x.constant_like(high)});
}

// Adding a whole half would round the float just below it up.
Value round_away(const Value& x) {
  const double half = x.dtype() == DType::kFloat32 ? 0.5 - 0x1p-25 : 0.5;
  return op("Sign", {x}) * op("Floor", {op("Abs", {x}) + half});
}

}  // namespace hr::translation
