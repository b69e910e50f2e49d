#include "formats/tflite/nodes.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::tflite {

Values multi_op(const std::string& type, const Arguments& inputs, size_t outputs, Attributes attributes) {
  const auto anchor = std::ranges::find_if(inputs, is_given, &Argument::value);
  HR_ASSERT(anchor != inputs.end());
  Values values;
  for (const Argument& input : inputs)
    values.push_back(input.tensor ? constant(anchor->value, *input.tensor) : input.value);
  return GraphBuilder::of(anchor->value)
      .op({.op = type, .attributes = std::move(attributes)}, values, outputs);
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

Value reshape(const Value& x, const Argument& shape) { return op("Reshape", {x, shape}, {{"allowzero", 1}}); }

Value flat(const Value& x) { return op("Reshape", {x, Shape{-1}}); }

Value unsqueeze(const Value& x, const Axes& axes) { return axes.empty() ? x : op("Unsqueeze", {x, axes}); }

Value squeeze(const Value& x, const Axes& axes) { return axes.empty() ? x : op("Squeeze", {x, axes}); }

Value part(const Value& x, int64_t begin, int64_t end, int64_t axis) {
  return op("Slice", {x, Shape{begin}, Shape{end}, Shape{axis}});
}

Value pick(const Value& x, int64_t index, int64_t axis) {
  return squeeze(part(x, index, index == -1 ? INT64_MAX : index + 1, axis), {axis});
}

Value concat(const Arguments& parts, int64_t axis) { return op("Concat", parts, {{"axis", axis}}); }

Value sizes(const Value& x, int64_t begin, int64_t end) {
  return op("Shape", {x}, {{"start", begin}, {"end", end}});
}

Value size_along(const Value& x, int64_t axis) { return sizes(x, axis, axis == -1 ? INT64_MAX : axis + 1); }

Value count_to(const Value& end) {
  return op("Range", {Tensor::scalar<int64_t>(0), reshape(end, Shape()), Tensor::scalar<int64_t>(1)});
}

Value filled(const Value& like, double number, const Value& shape) {
  return op("Expand", {like.constant_like(number), shape});
}

Value reduce(const std::string& kind, const Value& x, const Axes& axes) {
  return op("Reduce" + kind, {x, axes});
}

Value less(const Value& a, const Value& b) { return op("Less", {a, b}); }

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

}  // namespace hr::tflite
