// Operators that make, reshape, join, split, pad or index arrays.
#include <algorithm>

#include "base/fail.h"
#include "formats/tensorflow/rule.h"
#include "formats/tensorflow/tensors.h"
#include "formats/translation/arrays.h"

namespace hr::tensorflow {
namespace {

Operands pass_on(const RuleContext& ctx) { return ctx.inputs; }

Operands reshape_to(const RuleContext& ctx) {
  Operand result = reshape(ctx.input(0), flatten(ctx.as_int64(1)));
  if (ctx.operand(1).last_integer >= 0) result.last_size = ctx.operand(1).last_integer;
  return {result};
}

Operands drop_axes(const RuleContext& ctx) {
  const Axes axes = ctx.node.integers("squeeze_dims");
  return {axes.empty() ? op("Squeeze", {ctx.input(0)}) : squeeze(ctx.input(0), axes)};
}

// A convolution along one axis gives its data and its filter another, so what is known of them is kept.
Operands add_axis(const RuleContext& ctx) {
  const Operand& x = ctx.operand(0);
  Operand result = op("Unsqueeze", {x.value, flatten(ctx.as_int64(1))});
  const Shape axes = ctx.operand(1).integers.value_or(Shape());
  if (axes == Shape{0} && x.shape && std::ssize(*x.shape) < kMaxRank) {
    result.shape = x.shape;
    result.shape->insert(result.shape->begin(), 1);
  }
  if (axes.size() == 1 && (axes[0] == 0 || axes[0] < -1)) result.last_size = x.last_size;
  return {result};
}

Operands permute(const RuleContext& ctx) {
  Axes order = ctx.constant_integers(1);
  for (int64_t& axis : order) {
    if (axis < 0) axis += std::ssize(order);
  }
  return {order.empty() ? ctx.input(0) : transpose(ctx.input(0), order)};
}

Value as_out_type(const RuleContext& ctx, const Value& x) {
  constexpr int64_t kInt32 = 3;
  return cast(x, dtype_from_tensorflow(ctx.node.integer("out_type", kInt32)));
}

Operands shapes_of(const RuleContext& ctx) {
  Operands shapes;
  for (const Operand& x : ctx.inputs)
    shapes.emplace_back(as_out_type(ctx, shape_of(x.value))).last_integer = x.last_size;
  return shapes;
}

Operands size_of_all(const RuleContext& ctx) { return {as_out_type(ctx, op("Size", {ctx.input(0)}))}; }
Operands rank_of(const RuleContext& ctx) { return {as_out_type(ctx, op("Size", {shape_of(ctx.input(0))}))}; }

Operands fill(const RuleContext& ctx) { return {op("Expand", {ctx.input(1), flatten(ctx.as_int64(0))})}; }

template <int kValue>
Operands filled_like(const RuleContext& ctx) {
  return {filled(ctx.input(0), kValue, shape_of(ctx.input(0)))};
}

// Short ranges become parts of permutations.
Operands range(const RuleContext& ctx) {
  Operand result = op("Range", {ctx.input(0), ctx.input(1), ctx.input(2)});
  const std::optional<int64_t> begin = ctx.operand(0).small_integer();
  const std::optional<int64_t> end = ctx.operand(1).small_integer();
  if (begin && end && ctx.operand(2).small_integer() == 1)
    result.integers = axis_range(*begin, std::max(*begin, *end));
  return {result};
}

Operands repeat(const RuleContext& ctx) { return {op("Tile", {ctx.input(0), ctx.as_int64(1)})}; }
Operands broadcast(const RuleContext& ctx) { return {op("Expand", {ctx.input(0), ctx.as_int64(1)})}; }

// Along the first axis, the elements of the parts follow each other.
std::optional<Shape> joined_integers(std::span<const Operand> parts, int64_t axis) {
  Shape joined;
  for (const Operand& part : parts) {
    if (axis != 0 || !part.integers || std::ssize(joined) > kMaxRank) return std::nullopt;
    joined.insert(joined.end(), part.integers->begin(), part.integers->end());
  }
  return joined;
}

std::optional<int64_t> total_last_size(std::span<const Operand> parts) {
  int64_t total = 0;
  for (const Operand& part : parts) {
    if (!part.last_size || *part.last_size > INT32_MAX) return std::nullopt;
    total += *part.last_size;
  }
  return total;
}

// The axis is the last input.
Operands concatenate(const RuleContext& ctx) {
  const size_t count = std::max<size_t>(ctx.inputs.size(), 2) - 1;
  const int64_t axis = ctx.constant_integer(count);
  Arguments parts;
  for (size_t i = 0; i < count; ++i) parts.emplace_back(ctx.input(i));
  Operand result = concat(parts, axis);
  result.integers = joined_integers(std::span(ctx.inputs).first(count), axis);
  if (axis == -1) result.last_size = total_last_size(std::span(ctx.inputs).first(count));
  return {result};
}

Operands stack(const RuleContext& ctx) {
  const int64_t axis = ctx.node.integer("axis", 0);
  Arguments parts = {unsqueeze(ctx.input(0), {axis})};
  for (size_t i = 1; i < ctx.inputs.size(); ++i) parts.emplace_back(unsqueeze(ctx.input(i), {axis}));
  Operand result = concat(parts, axis);
  result.integers = joined_integers(ctx.inputs, axis);
  result.stacked = std::ssize(ctx.inputs);
  result.last_integer = ctx.inputs.back().last_integer;
  return {result};
}

Operands take_apart(const RuleContext& ctx) {
  return operands_of(unstack(ctx.input(0), ctx.node.integer("axis", 0), ctx.output_count("num")));
}

Operands split_equally(const RuleContext& ctx) {
  return operands_of(split_evenly(ctx.input(1), ctx.constant_integer(0), ctx.output_count("num_split")));
}

Operands split_to_sizes(const RuleContext& ctx) {
  const size_t count = ctx.output_count("num_split");
  return operands_of(split_unevenly(ctx.input(0), ctx.constant_integer(2), count, ctx.as_int64(1)));
}

Operands slice_of(const RuleContext& ctx) {
  return {slice_by_size(ctx.input(0), ctx.as_int64(1), ctx.as_int64(2))};
}

Operands strided_slice_of(const RuleContext& ctx) {
  const StridedSlice slice = {.begin = ctx.as_int64(1),
                              .end = ctx.as_int64(2),
                              .steps = ctx.as_int64(3),
                              .entries = ctx.list_length(3),
                              .begin_mask = ctx.node.integer("begin_mask", 0),
                              .end_mask = ctx.node.integer("end_mask", 0),
                              .ellipsis_mask = ctx.node.integer("ellipsis_mask", 0),
                              .new_axis_mask = ctx.node.integer("new_axis_mask", 0),
                              .shrink_axis_mask = ctx.node.integer("shrink_axis_mask", 0)};
  return {slice_with_strides(ctx.input(0), slice)};
}

Operands pad_with_value(const RuleContext& ctx) {
  const Value value = ctx.node.op == "PadV2" ? ctx.input(2) : Value();
  Operand result = op("Pad", {ctx.input(0), onnx_pads(ctx.as_int64(1)), value});
  const Shape margins = ctx.operand(1).integers.value_or(Shape());
  const bool keeps_last_axis = margins.size() >= 2 && margins.back() == 0 && margins[margins.size() - 2] == 0;
  if (keeps_last_axis) result.last_size = ctx.operand(0).last_size;
  return {result};
}

Operands pad_with_mirror(const RuleContext& ctx) {
  if (ctx.node.text("mode") == "REFLECT")
    return {op("Pad", {ctx.input(0), onnx_pads(ctx.as_int64(1))}, {{"mode", "reflect"}})};
  return {pad_symmetrically(ctx.input(0), ctx.as_int64(1), ctx.constant_shape(1, 2)[0])};
}

Operands reverse(const RuleContext& ctx) { return {reverse_along(ctx.input(0), ctx.as_int64(1))}; }

Operands gather_along(const RuleContext& ctx) {
  const int64_t axis = ctx.node.op == "GatherV2" ? ctx.constant_integer(2) : 0;
  const int64_t batch_axes = ctx.node.integer("batch_dims", 0);
  if (batch_axes == 0) return {gather(ctx.input(0), ctx.as_int64(1), axis)};
  if (batch_axes < 0 || axis != batch_axes) throw Unsupported("with an axis other than batch_dims");
  return {op("GatherND", {ctx.input(0), unsqueeze(ctx.as_int64(1), {-1})}, {{"batch_dims", batch_axes}})};
}

Operands gather_points(const RuleContext& ctx) { return {op("GatherND", {ctx.input(0), ctx.as_int64(1)})}; }

Operands scatter_points(const RuleContext& ctx) {
  return {op("ScatterND", {ctx.input(0), ctx.as_int64(1), ctx.input(2)})};
}

Operands one_hot_of(const RuleContext& ctx) {
  const int64_t axis = ctx.node.integer("axis", -1);
  return {encode_one_hot(ctx.as_int64(0), ctx.as_int64(1), ctx.input(2), ctx.input(3), axis)};
}

Operands places_of_true(const RuleContext& ctx) { return {transpose(op("NonZero", {ctx.input(0)}), {1, 0})}; }

// A negative number of diagonals keeps all on that side.
Operands band_part(const RuleContext& ctx) {
  const int64_t below = ctx.constant_integer(1);
  const int64_t above = ctx.constant_integer(2);
  Value x = ctx.input(0);
  if (below >= 0) x = op("Trilu", {x, Tensor::scalar(-below)}, {{"upper", 1}});
  if (above >= 0) x = op("Trilu", {x, Tensor::scalar(above)}, {{"upper", 0}});
  return {x};
}

}  // namespace

std::span<const Rule> array_rules() {
  static constexpr Rule kRules[] = {
      {"BroadcastTo", broadcast},
      {"CheckNumerics", pass_on},
      {"ConcatV2", concatenate},
      {"EnsureShape", pass_on},
      {"ExpandDims", add_axis},
      {"Fill", fill},
      {"Gather", gather_along},
      {"GatherNd", gather_points},
      {"GatherV2", gather_along},
      {"Identity", pass_on},
      {"IdentityN", pass_on},
      {"MatrixBandPart", band_part},
      {"MirrorPad", pad_with_mirror},
      {"OneHot", one_hot_of},
      {"OnesLike", filled_like<1>},
      {"Pack", stack},
      {"Pad", pad_with_value},
      {"PadV2", pad_with_value},
      {"PlaceholderWithDefault", pass_on},
      {"PreventGradient", pass_on},
      {"Range", range},
      {"Rank", rank_of},
      {"Reshape", reshape_to},
      {"ReverseV2", reverse},
      {"Shape", shapes_of},
      {"ShapeN", shapes_of},
      {"Size", size_of_all},
      {"Slice", slice_of},
      {"Snapshot", pass_on},
      {"Split", split_equally},
      {"SplitV", split_to_sizes},
      {"Squeeze", drop_axes},
      {"StopGradient", pass_on},
      {"StridedSlice", strided_slice_of},
      {"TensorScatterUpdate", scatter_points},
      {"Tile", repeat},
      {"Transpose", permute},
      {"Unpack", take_apart},
      {"Where", places_of_true},
      {"ZerosLike", filled_like<0>},
  };
  return kRules;
}

}  // namespace hr::tensorflow
