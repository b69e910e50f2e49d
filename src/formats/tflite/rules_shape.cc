// Operators that reshape, join, split, pad or reverse.
#include <algorithm>

#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

// An axis of the data, for which the last one of a complex tensor does not count.
int64_t axis_in(const TensorInfo& tensor, int64_t axis) {
  return axis < 0 && tensor.kind == TensorInfo::kComplex ? axis - 1 : axis;
}

Value with_pairs(const Call& call, const Value& list, int64_t entry) {
  return call.tensor(0).kind == TensorInfo::kComplex ? concat({list, Shape{entry}}) : list;
}

// In old files the shape is an option, and [0] stands for a scalar.
Values reshape_rule(const Call& call) {
  const bool is_given = call.has(1) && call.rank(1) == 1;
  const Shape listed = call.options.numbers<int32_t>(0);
  const Value shape =
      is_given ? call.integers(1) : constant(call[0], Tensor::of(listed == Shape{0} ? Shape() : listed));
  return {reshape(call[0], with_pairs(call, shape, 2))};
}

Values squeeze_rule(const Call& call) {
  Axes axes = call.options.numbers<int32_t>(0);
  for (int64_t& axis : axes) axis = axis_in(call.tensor(0), axis);
  return {axes.empty() ? op("Squeeze", {call[0]}) : squeeze(call[0], axes)};
}

Values expand_dims(const Call& call) {
  if (call.tensor(1).constant) return {unsqueeze(call[0], {axis_in(call.tensor(0), call.known_number(1))})};
  return {op("Unsqueeze", {call[0], flat(call.integers(1))})};
}

Values transpose_rule(const Call& call) {
  Axes order = call.known(1);
  for (int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  if (call.tensor(0).kind == TensorInfo::kComplex) order.push_back(std::ssize(order));
  return {order.empty() ? call[0] : transpose(call[0], order)};
}

Values concatenate(const Call& call) {
  Arguments parts;
  for (size_t i = 0; i == 0 || i < call.inputs(); ++i) {
    const bool is_rescaled = call.result().is_quantised() && Grid(call.tensor(i)) != Grid(call.result());
    if (!is_rescaled) parts.emplace_back(call[i]);
    if (is_rescaled) parts.emplace_back(Grid(call.result()).codes(call.real(i)));
  }
  const Value joined = concat(parts, axis_in(call.result(), call.integer(0)));
  const Activation activation = activation_in(call, 1);
  if (activation == Activation::kNone) return {joined};
  return {activate(call.result().is_quantised() ? Grid(call.result()).real(joined) : joined, activation)};
}

Values pack(const Call& call) {
  const int64_t axis = axis_in(call.result(), call.integer(1));
  Arguments parts;
  for (size_t i = 0; i == 0 || i < call.inputs(); ++i) parts.emplace_back(unsqueeze(call[i], {axis}));
  return {concat(parts, axis)};
}

Values split_evenly(const Call& call, const Value& x, int64_t axis) {
  const auto count = static_cast<int64_t>(call.outputs());
  return multi_op("Split",
                  {x, op("Expand", {size_along(x, axis) / static_cast<double>(count), Shape{count}})}, count,
                  {{"axis", axis}});
}

Values unpack(const Call& call) {
  const int64_t axis = axis_in(call.tensor(0), call.integer(1));
  Values parts = split_evenly(call, call[0], axis);
  for (Value& x : parts) x = squeeze(x, {axis});
  return parts;
}

Values split(const Call& call) {
  return split_evenly(call, call[1], axis_in(call.tensor(1), call.known_number(0)));
}

// One size may be -1, which takes the rest.
Values split_unevenly(const Call& call) {
  const int64_t axis = axis_in(call.tensor(0), call.known_number(2));
  const Value given = call.integers(1),
              rest = size_along(call[0], axis) - reduce("Sum", at_least(given, 0), {0});
  return multi_op("Split", {call[0], where(less(given, given.constant_like(0)), rest, given)}, call.outputs(),
                  {{"axis", axis}});
}

Value onnx_pads(const Call& call) { return flat(transpose(call.integers(1), {1, 0})); }

Values pad(const Call& call) {
  Value fill = call.has(2) ? reshape(call[2], Shape()) : Value();
  if (!call.has(2) && call.result().is_quantised()) fill = constant(call[0], Grid(call.result()).zero_code());
  if (!is_given(fill) && call.result().spec.dtype == DType::kInt8) fill = call[0].constant_like(128);
  return {op("Pad", {call[0], onnx_pads(call), fill})};
}

Values mirror_pad(const Call& call) {
  if (call.choice(0) == 0) return {op("Pad", {call[0], onnx_pads(call)}, {{"mode", "reflect"}})};
  Value x = call[0];
  for (int64_t axis = 0; axis < std::min<int64_t>(call.size(1, 0), kMaxRank); ++axis) {
    const Value margins = pick(call.integers(1), axis), size = size_along(x, axis);
    const Value at = count_to(size + reduce("Sum", margins, {0})) - part(margins, 0, 1);
    x = op("Gather", {x, op("Min", {op("Max", {at, -1 - at}), size * 2 - 1 - at})}, {{"axis", axis}});
  }
  return {x};
}

Values reverse(const Call& call) {
  const Value axes = flat(call.integers(1)), back = axes * 0 - 1;
  return {op("Slice", {call[0], back, back * 0x1p62, axes, back})};
}

Values reverse_sequence(const Call& call) {
  const int64_t time = call.integer(0), batch = call.integer(1);
  Axes order = {time, batch};
  for (int64_t axis = 0; axis < call.rank(0); ++axis) {
    if (axis != time && axis != batch) order.push_back(axis);
  }
  if (!is_permutation_of_rank(order, call.rank(0)))
    fail<ModelError>("axes ", time, " and ", batch, " do not fit shape ", call.tensor(0).shape);
  return {transpose(op("ReverseSequence", {transpose(call[0], order), call.integers(1)}), inverse(order))};
}

Values broadcast_shapes(const Call& call) {
  return {sizes(op("Expand", {filled(call[0], 0, call.integers(0)), call.integers(1)}))};
}

Value shape_of(const Call& call) {
  return sizes(call[0], 0, call.tensor(0).kind == TensorInfo::kComplex ? -1 : INT64_MAX);
}

}  // namespace

std::span<const Rule> shape_rules() {
  static constexpr Rule kRules[] = {
      {"BROADCAST_ARGS", broadcast_shapes},
      {"BROADCAST_TO",
       [](const Call& call) {
         return Values{op("Expand", {call[0], with_pairs(call, call.integers(1), 2)})};
       }},
      {"CONCATENATION", concatenate, 10},
      // Sparse tensors are made dense when they are read.
      {"DENSIFY", [](const Call& call) { return Values{call.stored(0)}; }},
      {"EXPAND_DIMS", expand_dims},
      {"MIRROR_PAD", mirror_pad, 77},
      {"PACK", pack, 59},
      {"PAD", pad},
      {"PADV2", pad},
      {"RANK", [](const Call& call) { return Values{op("Size", {shape_of(call)})}; }},
      {"RESHAPE", reshape_rule, 17},
      {"REVERSE_SEQUENCE", reverse_sequence, 87},
      {"REVERSE_V2", reverse},
      {"SHAPE", [](const Call& call) { return Values{shape_of(call)}; }},
      {"SPLIT", split},
      {"SPLIT_V", split_unevenly},
      {"SQUEEZE", squeeze_rule, 30},
      {"TILE",
       [](const Call& call) {
         return Values{op("Tile", {call[0], with_pairs(call, call.integers(1), 1)})};
       }},
      {"TRANSPOSE", transpose_rule},
      {"UNPACK", unpack, 64},
  };
  return kRules;
}

}  // namespace hr::tflite
