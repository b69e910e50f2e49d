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

template <class Options>
Resizing resizing_in(const OperatorContext& ctx) {
  return {ctx.as_int64(1), ctx.flag(Options::kAlignCorners), ctx.flag(Options::kHalfPixelCenters)};
}

Values resize_nearest(const OperatorContext& ctx) {
  return {resize_to_nearest(ctx.input(0), resizing_in<ResizeNearestNeighborOptions>(ctx))};
}

// For signed integers, TFLite's coordinates are fixed-point numbers with 10 bits of fraction.
Value interpolate_in_fixed_point(const OperatorContext& ctx) {
  constexpr double kOne = 1 << 10;
  Value x = cast(ctx.input(0), DType::kFloat32) - held_offset(ctx);
  for (const int64_t axis : {2, 1}) {
    const AxisResize resize(ctx.input(0), resizing_in<ResizeBilinearOptions>(ctx), axis);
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
  const DType dtype = ctx.input(0).dtype();
  const Value y = resize_linearly(ctx.input(0), resizing_in<ResizeBilinearOptions>(ctx));
  return {cast(is_float(dtype) ? y : round_away(y), dtype)};
}

Values space_to_depth(const OperatorContext& ctx) {
  return {move_space_to_depth(ctx.input(0), ctx.integer(SpaceToDepthOptions::kBlockSize))};
}

Values depth_to_space(const OperatorContext& ctx) {
  return {move_depth_to_space(ctx.input(0), ctx.integer(DepthToSpaceOptions::kBlockSize))};
}

SpatialBlocks spatial_blocks_in(const OperatorContext& ctx) {
  SpatialBlocks space = {ctx.as_int64(1), ctx.as_int64(2), ctx.declared_size(1, 0)};
  if (ctx.result().is_quantised())
    space.fill = constant(space.blocks, QuantisedType(ctx.result()).zero_point_tensor());
  return space;
}

Values space_to_batch(const OperatorContext& ctx) {
  return {move_space_to_batch(ctx.input(0), spatial_blocks_in(ctx))};
}

Values batch_to_space(const OperatorContext& ctx) {
  return {move_batch_to_space(ctx.input(0), spatial_blocks_in(ctx))};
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
