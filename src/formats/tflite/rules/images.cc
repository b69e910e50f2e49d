// Pooling, resizing, moving blocks of pixels, and choosing boxes.
#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/window.h"

namespace hr::tflite {
namespace {

Value pool(const OperatorContext& ctx, const std::string& type, const Value& x) {
  const Attributes attributes = {{"auto_pad", has_same_padding(ctx) ? "SAME_UPPER" : "VALID"},
                                 {"strides", height_and_width(ctx, Pool2DOptions::kStrideW)},
                                 {"kernel_shape", height_and_width(ctx, Pool2DOptions::kFilterWidth)}};
  return channels_last(op(type, {channels_first(x)}, attributes));
}

// A pool leaves the quantisation as it is, so on quantised data its activation clamps the integers.
Value activate_pooled(const OperatorContext& ctx, const Value& y) {
  const Activation activation = activation_in(ctx, Pool2DOptions::kActivation);
  if (!ctx.result().is_quantised() || activation == Activation::kNone) return activate(y, activation);
  const QuantisedType to = QuantisedType(ctx.result()).within(activation);
  return clamp(y, static_cast<double>(to.low), static_cast<double>(to.high));
}

// How much larger the first input is held than stored. Ties round away from the stored zero.
double held_offset(const OperatorContext& ctx) {
  return ctx.tensor(0).spec.dtype == DType::kInt8 ? kInt8Offset : 0;
}

Values max_pool(const OperatorContext& ctx) {
  return {activate_pooled(ctx, pool(ctx, "MaxPool", ctx.input(0)))};
}

Values average_pool(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  if (is_float(x.dtype())) return {activate_pooled(ctx, pool(ctx, "AveragePool", x))};
  const Value mean = pool(ctx, "AveragePool", cast(x, DType::kFloat32) - held_offset(ctx));
  // A mean that is no tie is at least twice this far from one, so float32's error cannot decide.
  const int64_t taps = ctx.integer(Pool2DOptions::kFilterWidth) * ctx.integer(Pool2DOptions::kFilterHeight);
  const double margin = 0.25 / static_cast<double>(std::max<int64_t>(taps, 1));
  const Value rounded = op("Round", {mean + op("Sign", {mean}) * margin});
  return {cast(activate_pooled(ctx, rounded + held_offset(ctx)), x.dtype())};
}

Values l2_pool(const OperatorContext& ctx) {
  const Value x = ctx.real(0);
  const Value y = op("Sqrt", {pool(ctx, "AveragePool", x * x)});
  return {activate(y, activation_in(ctx, Pool2DOptions::kActivation))};
}

// The height or the width in a resize. The output's pixels are `span` / `intervals` apart in the input.
struct AxisResize {
  Value last_input_pixel;
  // 0, 1, ...
  Value output_pixels;
  Value span;
  Value intervals;
};

AxisResize resize_of_axis(const OperatorContext& ctx, int64_t axis, bool aligns_corners) {
  const Value from = size_along(ctx.input(0), axis);
  const Value to = slice(flatten(ctx.as_int64(1)), axis - 1, axis);
  return {.last_input_pixel = from - 1,
          .output_pixels = iota(to),
          .span = aligns_corners ? where(less(to.constant_like(1), to), from - 1, from) : from,
          .intervals = at_least(aligns_corners ? to - 1 : to, 1)};
}

Values resize_nearest(const OperatorContext& ctx) {
  const bool aligns_corners = ctx.flag(ResizeNearestNeighborOptions::kAlignCorners);
  const double centre = ctx.flag(ResizeNearestNeighborOptions::kHalfPixelCenters) ? 0.5 : 0;
  Value x = ctx.input(0);
  for (const int64_t axis : {2, 1}) {
    const AxisResize resize = resize_of_axis(ctx, axis, aligns_corners);
    const Value spacing = cast(resize.span, DType::kFloat32) / cast(resize.intervals, DType::kFloat32);
    const Value source = (cast(resize.output_pixels, DType::kFloat32) + centre) * spacing;
    const Value nearest = cast(aligns_corners ? round_away(source) : op("Floor", {source}), DType::kInt64);
    x = gather(x, op("Min", {nearest, resize.last_input_pixel}), axis);
  }
  return {x};
}

// For signed integers, TFLite's coordinates are fixed-point numbers with 10 bits of fraction.
Value interpolate_in_fixed_point(const OperatorContext& ctx) {
  constexpr double kOne = 1 << 10;
  Value x = cast(ctx.input(0), DType::kFloat32) - held_offset(ctx);
  for (const int64_t axis : {2, 1}) {
    const AxisResize resize = resize_of_axis(ctx, axis, ctx.flag(ResizeBilinearOptions::kAlignCorners));
    const Value spacing = (resize.span * kOne + resize.intervals / 2) / resize.intervals;
    Value source = resize.output_pixels * spacing;
    if (ctx.flag(ResizeBilinearOptions::kHalfPixelCenters)) source = source + spacing / 2 - kOne / 2;
    source = at_least(source, 0);

    const Value floor = source / kOne;
    const Value ceiling = (source + (kOne - 1)) / kOne;
    const Value before = gather(x, op("Min", {floor, resize.last_input_pixel}), axis);
    const Value after = gather(x, op("Min", {ceiling, resize.last_input_pixel}), axis);
    const Value fraction = cast(source - floor * kOne, DType::kFloat32) / kOne;
    x = before + (after - before) * unsqueeze(fraction, axis_range(1, 4 - axis));
  }
  return cast(round_away(x) + held_offset(ctx), ctx.input(0).dtype());
}

Values resize_bilinear(const OperatorContext& ctx) {
  if (is_signed_integer(ctx.tensor(0).spec.dtype)) return {interpolate_in_fixed_point(ctx)};
  const char* transformation = "asymmetric";
  if (ctx.flag(ResizeBilinearOptions::kAlignCorners)) transformation = "align_corners";
  if (ctx.flag(ResizeBilinearOptions::kHalfPixelCenters)) transformation = "half_pixel";
  const Attributes attributes = {{"mode", "linear"}, {"coordinate_transformation_mode", transformation}};
  const DType dtype = ctx.input(0).dtype();
  const Value x = channels_first(cast(ctx.input(0), DType::kFloat32));
  const Value sizes = concat({shape_of(x, 0, 2), flatten(ctx.as_int64(1))});
  const Value y = channels_last(op("Resize", {x, Value(), Value(), sizes}, attributes));
  return {cast(is_float(dtype) ? y : round_away(y), dtype)};
}

// Both of these swap the middle two axes of [batch * rows of blocks, a, b, rest].

Values space_to_depth(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  const Value block = constant(x, Tensor::of(Shape{ctx.integer(SpaceToDepthOptions::kBlockSize)}));
  const Value height = size_along(x, 1) / block;
  const Value width = size_along(x, 2) / block;
  const Value rows = reshape(x, concat({Shape{-1}, block, width, size_along(x, 3) * block}));
  return {reshape(transpose(rows, {0, 2, 1, 3}), concat({size_along(x, 0), height, width, Shape{-1}}))};
}

Values depth_to_space(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  const Value block = constant(x, Tensor::of(Shape{ctx.integer(DepthToSpaceOptions::kBlockSize)}));
  const Value rows = reshape(x, concat({Shape{-1}, size_along(x, 2), block, size_along(x, 3) / block}));
  const Value shape = concat({size_along(x, 0), shape_of(x, 1, 3) * block, Shape{-1}});
  return {reshape(transpose(rows, {0, 2, 1, 3}), shape)};
}

// From [batch, count 1, block 1, count 2, block 2, ..., channels] to [blocks..., batch, counts..., channels].
Axes blocks_first(const OperatorContext& ctx) {
  const int64_t spatial_axes = ctx.declared_size(1, 0);
  if (spatial_axes > (kMaxRank - 2) / 2) fail<ModelError>("it has too many axes of blocks");
  Axes order;
  for (int64_t i = 1; i <= spatial_axes; ++i) order.push_back(2 * i);
  order.push_back(0);
  for (int64_t i = 0; i <= spatial_axes; ++i) order.push_back(2 * i + 1);
  return order;
}

// `margins` is [spatial axes, 2]. Negative ones crop.
Value pad_spatial_axes(const OperatorContext& ctx, const Value& x, const Value& margins) {
  const Value fill =
      ctx.result().is_quantised() ? constant(x, QuantisedType(ctx.result()).zero_point_tensor()) : Value();
  const Axes axes = axis_range(1, ctx.declared_size(1, 0) + 1);
  return op("Pad", {x, flatten(transpose(margins, {1, 0})), fill, axes});
}

Values space_to_batch(const OperatorContext& ctx) {
  const Axes order = blocks_first(ctx);
  const Value x = pad_spatial_axes(ctx, ctx.input(0), ctx.as_int64(2));
  const Value channels = size_along(x, -1);
  const Value blocks = ctx.as_int64(1);
  const Value counts = shape_of(x, 1, -1) / blocks;
  const Value interleaved = flatten(concat({unsqueeze(counts, {1}), unsqueeze(blocks, {1})}, 1));
  const Value split = reshape(x, concat({size_along(x, 0), interleaved, channels}));
  return {reshape(transpose(split, order), concat({Shape{-1}, counts, channels}))};
}

Values batch_to_space(const OperatorContext& ctx) {
  const Axes order = inverse(blocks_first(ctx));
  const Value x = ctx.input(0);
  const Value blocks = ctx.as_int64(1);
  const Value split = reshape(x, concat({blocks, Shape{-1}, shape_of(x, 1)}));
  const Value shape = concat({Shape{-1}, shape_of(x, 1, -1) * blocks, size_along(x, -1)});
  return {pad_spatial_axes(ctx, reshape(transpose(split, order), shape), -ctx.as_int64(2))};
}

struct SuppressionInput {
  enum : uint8_t { kBoxes, kScores, kMaxCount, kIouThreshold, kScoreThreshold, kSigma };
};

// The indices of the boxes that are kept.
Value selected_boxes(const OperatorContext& ctx) {
  using In = SuppressionInput;
  // ONNX's operator takes a batch and several classes, and gives an image, a class and a box for each.
  const Arguments inputs = {unsqueeze(ctx.input(In::kBoxes), {0}), unsqueeze(ctx.input(In::kScores), {0, 1}),
                            flatten(ctx.as_int64(In::kMaxCount)), flatten(ctx.input(In::kIouThreshold)),
                            flatten(ctx.input(In::kScoreThreshold))};
  return pick(op("NonMaxSuppression", inputs), 2, 1);
}

Value pad_to_max_count(const OperatorContext& ctx, const Value& list) {
  const Value missing = flatten(ctx.as_int64(SuppressionInput::kMaxCount)) - shape_of(list);
  return op("Pad", {list, concat({Shape{0}, missing})});
}

Values non_max_suppression_v4(const OperatorContext& ctx) {
  const Value selected = selected_boxes(ctx);
  return {pad_to_max_count(ctx, selected), op("Size", {selected})};
}

Values non_max_suppression_v5(const OperatorContext& ctx) {
  const std::optional<WeightDef>& sigma = ctx.tensor(SuppressionInput::kSigma).constant;
  const bool is_hard =
      sigma && sigma->tensor.size() == 1 && convert(sigma->tensor, DType::kFloat64).values<double>()[0] == 0;
  if (!is_hard) throw Unsupported("with soft suppression");
  const Value selected = selected_boxes(ctx);
  const Value scores = gather(ctx.input(SuppressionInput::kScores), selected);
  return {pad_to_max_count(ctx, selected), pad_to_max_count(ctx, scores), op("Size", {selected})};
}

}  // namespace

std::span<const Rule> image_rules() {
  static constexpr Rule kRules[] = {
      {"AVERAGE_POOL_2D", average_pool, Pool2DOptions::kTag},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"DEPTH_TO_SPACE", depth_to_space, DepthToSpaceOptions::kTag},
      {"L2_POOL_2D", l2_pool, Pool2DOptions::kTag},
      {"MAX_POOL_2D", max_pool, Pool2DOptions::kTag},
      {"NON_MAX_SUPPRESSION_V4", non_max_suppression_v4},
      {"NON_MAX_SUPPRESSION_V5", non_max_suppression_v5},
      {"RESIZE_BILINEAR", resize_bilinear, ResizeBilinearOptions::kTag},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest, ResizeNearestNeighborOptions::kTag},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", space_to_depth, SpaceToDepthOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
