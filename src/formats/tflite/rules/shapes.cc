// Operators that reshape, join, split, pad or reverse. A complex tensor has one more axis here than in the
// file: a last one, of pairs.
#include <algorithm>
#include <span>

#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/translation/arrays.h"

namespace hr::tflite {
namespace {

// From an axis that the file names to the same one here.
int64_t held_axis(const TensorInfo& tensor, int64_t axis) {
  return axis < 0 && tensor.kind == TensorInfo::kComplex ? axis - 1 : axis;
}

// Adds `entry` to a list with one entry for each axis of the first input, if that has an axis of pairs.
Value with_pair_axis(const OperatorContext& ctx, const Value& list, int64_t entry) {
  return ctx.is_complex(0) ? concat({list, Shape{entry}}) : list;
}

Value new_shape_of(const OperatorContext& ctx) {
  if (ctx.has(1) && ctx.declared_rank(1) == 1) return ctx.as_int64(1);
  // In old files the shape is an option, and [0] stands for a scalar.
  const Shape listed = ctx.options.numbers<int32_t>(ReshapeOptions::kNewShape);
  return constant(ctx.input(0), Tensor::of(listed == Shape{0} ? Shape() : listed));
}

Values reshape_rule(const OperatorContext& ctx) {
  return {reshape(ctx.input(0), with_pair_axis(ctx, new_shape_of(ctx), 2))};
}

Values squeeze_rule(const OperatorContext& ctx) {
  Axes axes = ctx.options.numbers<int32_t>(SqueezeOptions::kSqueezeDims);
  if (axes.empty()) return {op("Squeeze", {ctx.input(0)})};
  for (int64_t& axis : axes) axis = held_axis(ctx.tensor(0), axis);
  return {squeeze(ctx.input(0), axes)};
}

Values expand_dims(const OperatorContext& ctx) {
  if (!ctx.tensor(1).constant) return {op("Unsqueeze", {ctx.input(0), flatten(ctx.as_int64(1))})};
  return {unsqueeze(ctx.input(0), {held_axis(ctx.tensor(0), ctx.constant_integer(1))})};
}

Values transpose_rule(const OperatorContext& ctx) {
  Axes order = ctx.constant_integers(1);
  const int64_t rank = std::ssize(order);
  for (int64_t& axis : order) {
    if (axis < 0) axis += rank;
  }
  if (ctx.is_complex(0)) order.push_back(rank);
  return {order.empty() ? ctx.input(0) : transpose(ctx.input(0), order)};
}

Values broadcast_to(const OperatorContext& ctx) {
  return {op("Expand", {ctx.input(0), with_pair_axis(ctx, ctx.as_int64(1), 2)})};
}

Values tile(const OperatorContext& ctx) {
  return {op("Tile", {ctx.input(0), with_pair_axis(ctx, ctx.as_int64(1), 1)})};
}

// At least one, so that an operator with no input is refused for lacking it.
size_t count_parts(const OperatorContext& ctx) { return std::max<size_t>(ctx.input_count(), 1); }

Values concatenation(const OperatorContext& ctx) {
  const TensorInfo& result = ctx.result();
  Arguments parts;
  for (size_t i = 0; i < count_parts(ctx); ++i) {
    const bool is_rescaled = result.is_quantised() && QuantisedType(ctx.tensor(i)) != QuantisedType(result);
    parts.emplace_back(is_rescaled ? QuantisedType(result).quantise(ctx.real(i)) : ctx.input(i));
  }
  const Value joined = concat(parts, held_axis(result, ctx.integer(ConcatenationOptions::kAxis)));
  const Activation activation = activation_in(ctx, ConcatenationOptions::kActivation);
  if (activation == Activation::kNone) return {joined};
  return {activate(result.is_quantised() ? QuantisedType(result).dequantise(joined) : joined, activation)};
}

Values pack(const OperatorContext& ctx) {
  const int64_t axis = held_axis(ctx.result(), ctx.integer(PackOptions::kAxis));
  Arguments parts;
  for (size_t i = 0; i < count_parts(ctx); ++i) parts.emplace_back(unsqueeze(ctx.input(i), {axis}));
  return {concat(parts, axis)};
}

Values unpack(const OperatorContext& ctx) {
  const int64_t axis = held_axis(ctx.tensor(0), ctx.integer(UnpackOptions::kAxis));
  return unstack(ctx.input(0), axis, ctx.output_count());
}

// The axis is the first input, and the data the second.
Values split_rule(const OperatorContext& ctx) {
  return split_evenly(ctx.input(1), held_axis(ctx.tensor(1), ctx.constant_integer(0)), ctx.output_count());
}

Values split_by_sizes(const OperatorContext& ctx) {
  const int64_t axis = held_axis(ctx.tensor(0), ctx.constant_integer(2));
  return split_unevenly(ctx.input(0), axis, ctx.output_count(), ctx.as_int64(1));
}

// No value stands for 0.
Value pad_value(const OperatorContext& ctx) {
  if (ctx.has(2)) return as_scalar(ctx.input(2));
  if (ctx.result().is_quantised())
    return constant(ctx.input(0), QuantisedType(ctx.result()).zero_point_tensor());
  return ctx.result().spec.dtype == DType::kInt8 ? ctx.input(0).constant_like(kInt8Offset) : Value();
}

Values pad(const OperatorContext& ctx) {
  return {op("Pad", {ctx.input(0), onnx_pads(ctx.as_int64(1)), pad_value(ctx)})};
}

Values mirror_pad(const OperatorContext& ctx) {
  constexpr int kReflect = 0;
  const Value x = ctx.input(0);
  if (ctx.choice(MirrorPadOptions::kMode) == kReflect)
    return {op("Pad", {x, onnx_pads(ctx.as_int64(1))}, {{"mode", "reflect"}})};
  return {pad_symmetrically(x, ctx.as_int64(1), ctx.declared_size(1, 0))};
}

Values reverse_rule(const OperatorContext& ctx) { return {reverse_along(ctx.input(0), ctx.as_int64(1))}; }

// ONNX's operator needs the time and the batch as its first two axes.
Values reverse_sequence(const OperatorContext& ctx) {
  const int64_t time_axis = ctx.integer(ReverseSequenceOptions::kSeqDim);
  const int64_t batch_axis = ctx.integer(ReverseSequenceOptions::kBatchDim);
  const int64_t rank = ctx.declared_rank(0);
  Axes order = {time_axis, batch_axis};
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != time_axis && axis != batch_axis) order.push_back(axis);
  }
  if (!is_permutation_of_rank(order, rank))
    fail<ModelError>("axes ", time_axis, " and ", batch_axis, " do not fit shape ", ctx.tensor(0).shape);
  const Value reversed = op("ReverseSequence", {transpose(ctx.input(0), order), ctx.as_int64(1)});
  return {transpose(reversed, inverse(order))};
}

// Only the shape of the broadcast tensor is used, so it is never computed.
Values broadcast_args(const OperatorContext& ctx) {
  return {shape_of(op("Expand", {filled(ctx.input(0), 0, ctx.as_int64(0)), ctx.as_int64(1)}))};
}

Values shape_rule(const OperatorContext& ctx) {
  return {shape_of(ctx.input(0), 0, ctx.is_complex(0) ? -1 : kToEnd)};
}

Values rank_rule(const OperatorContext& ctx) { return {op("Size", {shape_rule(ctx)[0]})}; }

// Sparse tensors are made dense when they are read.
Values densify(const OperatorContext& ctx) { return {ctx.stored(0)}; }

}  // namespace

std::span<const Rule> shape_rules() {
  static constexpr Rule kRules[] = {
      {"BROADCAST_ARGS", broadcast_args},
      {"BROADCAST_TO", broadcast_to},
      {"CONCATENATION", concatenation, ConcatenationOptions::kTag},
      {"DENSIFY", densify},
      {"EXPAND_DIMS", expand_dims},
      {"MIRROR_PAD", mirror_pad, MirrorPadOptions::kTag},
      {"PACK", pack, PackOptions::kTag},
      {"PAD", pad},
      {"PADV2", pad},
      {"RANK", rank_rule},
      {"RESHAPE", reshape_rule, ReshapeOptions::kTag},
      {"REVERSE_SEQUENCE", reverse_sequence, ReverseSequenceOptions::kTag},
      {"REVERSE_V2", reverse_rule},
      {"SHAPE", shape_rule},
      {"SPLIT", split_rule},
      {"SPLIT_V", split_by_sizes},
      {"SQUEEZE", squeeze_rule, SqueezeOptions::kTag},
      {"TILE", tile},
      {"TRANSPOSE", transpose_rule},
      {"UNPACK", unpack, UnpackOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
