// The layers of networks: products, convolutions, pools, norms and resizes.
#include <algorithm>
#include <string>

#include "base/fail.h"
#include "formats/tensorflow/rule.h"
#include "formats/translation/images.h"

namespace hr::tensorflow {
namespace {

Operands matrix_product(const RuleContext& ctx) {
  const Value a = ctx.node.flag("transpose_a") ? transpose(ctx.input(0), {1, 0}) : ctx.input(0);
  const Value b = ctx.node.flag("transpose_b") ? transpose(ctx.input(1), {1, 0}) : ctx.input(1);
  return {op("MatMul", {a, b})};
}

// Transposing the last two axes would need the rank.
Operands batched_product(const RuleContext& ctx) {
  if (ctx.node.integer("Tout", 0) != ctx.node.integer("Ta", 0)) throw Unsupported("that changes the type");
  const bool flips_a = ctx.node.flag("adj_x");
  const bool flips_b = ctx.node.flag("adj_y");
  if (!flips_a && !flips_b) return {op("MatMul", {ctx.input(0), ctx.input(1)})};
  const std::string equation = join(flips_a ? "...ki," : "...ik,", flips_b ? "...jk" : "...kj", "->...ij");
  return {op("Einsum", {ctx.input(0), ctx.input(1)}, {{"equation", equation}})};
}

Operands einstein_sum(const RuleContext& ctx) {
  Arguments inputs = {ctx.input(0)};
  for (size_t i = 1; i < ctx.inputs.size(); ++i) inputs.emplace_back(ctx.input(i));
  return {op("Einsum", inputs, {{"equation", std::string(ctx.node.text("equation"))}})};
}

// Where a node's data has its channels.
class DataFormat {
 public:
  DataFormat(const Node& node, int64_t spatial_axes)
      : node_(node), rank_(spatial_axes + 2), is_planar_(node.text("data_format").starts_with("NC")) {
    if (node.text("data_format") == "NCHW_VECT_C") throw Unsupported("in the format NCHW_VECT_C");
  }

  bool is_planar() const { return is_planar_; }
  Value to_planes(const Value& x) const { return is_planar_ ? x : channels_first(x, rank_); }
  Value from_planes(const Value& x) const { return is_planar_ ? x : channels_last(x, rank_); }
  Value to_pixels(const Value& x) const { return is_planar_ ? channels_last(x, rank_) : x; }
  Value from_pixels(const Value& x) const { return is_planar_ ? channels_first(x, rank_) : x; }

  /// The spatial part of an attribute that has `count` values for every axis, and `neutral` for the others.
  Shape spatial(std::string_view attribute, int64_t count = 1, int64_t neutral = 1) const {
    Shape all = node_.integers(attribute);
    if (all.empty()) all.assign(count * rank_, neutral);
    if (std::ssize(all) != count * rank_)
      fail<ModelError>(attribute, " is ", all, ", but must have ", count * rank_, " values");
    const auto first = all.begin() + count * (is_planar_ ? 2 : 1);
    const auto last = first + count * (rank_ - 2);
    Shape values(first, last);
    all.erase(first, last);
    if (all != Shape(2 * count, neutral))
      throw Unsupported(join("with ", attribute, " across channels or samples"));
    return values;
  }

  /// The strides and the padding.
  Attributes window() const {
    Attributes attributes = {{"strides", spatial("strides")}};
    const std::string_view padding = node_.text("padding");
    if (padding == "SAME") {
      attributes["auto_pad"] = "SAME_UPPER";
    } else if (padding == "EXPLICIT") {
      const Shape margins = spatial("explicit_paddings", /*count=*/2, /*neutral=*/0);
      Shape pads(margins.size());
      for (size_t i = 0; i < margins.size(); ++i) pads[i / 2 + i % 2 * (rank_ - 2)] = margins[i];
      attributes["pads"] = pads;
    } else if (padding != "VALID") {
      fail<ModelError>("its padding is ", quote(padding), ", but must be SAME, VALID or EXPLICIT");
    }
    return attributes;
  }

 private:
  const Node& node_;
  int64_t rank_;
  bool is_planar_;
};

// A list with a value for each channel, in a shape that broadcasts against `x`.
Value along_channels(const RuleContext& ctx, const Value& list) {
  if (!DataFormat(ctx.node, 2).is_planar()) return list;
  return reshape(list, concat({Shape{-1}, shape_of(ctx.input(0), 2) * 0 + 1}));
}

Operands add_bias(const RuleContext& ctx) { return {ctx.input(0) + along_channels(ctx, ctx.input(1))}; }

Operand convolve_planes(const RuleContext& ctx, const DataFormat& format, const Value& weights,
                        int64_t groups) {
  Attributes attributes = format.window();
  attributes["dilations"] = format.spatial("dilations");
  attributes["group"] = groups;
  return format.from_planes(op("Conv", {format.to_planes(ctx.input(0)), weights}, attributes));
}

// The filter is [spatial axes..., inputs of a group, outputs].
template <int64_t kAxes>
Operands convolution(const RuleContext& ctx) {
  const DataFormat format(ctx.node, kAxes);
  Axes order = axis_range(0, kAxes);
  order.insert(order.begin(), {kAxes + 1, kAxes});
  const Value weights = transpose(ctx.input(1), order);
  if (!ctx.operand(1).shape || format.is_planar()) return {convolve_planes(ctx, format, weights, 1)};

  // Nothing states the groups. Where the data's channels are unknown, a run with several fails on the shapes.
  const Shape& filter = ctx.constant_shape(1, kAxes + 2);
  const int64_t groups = ctx.operand(0).last_size.value_or(0) / std::max<int64_t>(filter[kAxes], 1);
  Operand result = convolve_planes(ctx, format, weights, std::max<int64_t>(groups, 1));
  result.last_size = filter.back();
  return {result};
}

// The filter is [height, width, channels, outputs for each].
Operands depthwise_convolution(const RuleContext& ctx) {
  const DataFormat format(ctx.node, 2);
  const Shape& filter = ctx.constant_shape(1, 4);
  const int64_t outputs = checked_size(Shape{filter[2], filter[3]});
  const Value weights = reshape(ctx.input(1), Shape{filter[0], filter[1], 1, outputs});
  Operand result = convolve_planes(ctx, format, transpose(weights, {3, 2, 0, 1}), filter[2]);
  if (!format.is_planar()) result.last_size = outputs;
  return {result};
}

// The inputs are the result's shape, a filter of [height, width, outputs, inputs], and the data.
Operands transposed_convolution(const RuleContext& ctx) {
  const DataFormat format(ctx.node, 2);
  const std::string_view padding = ctx.node.text("padding");
  if (padding != "SAME" && padding != "VALID") throw Unsupported("with explicit padding");
  const Value shape = format.is_planar() ? gather(ctx.as_int64(0), Shape{0, 2, 3, 1}) : ctx.as_int64(0);
  const TransposedConvolution conv = {format.spatial("strides"), format.spatial("dilations"), shape,
                                      padding == "SAME"};
  const Value weights = transpose(ctx.input(1), {3, 2, 0, 1});
  return {format.from_pixels(convolve_backwards(format.to_pixels(ctx.input(2)), weights, conv))};
}

template <OnnxName kType, int64_t kAxes>
Operands pooling(const RuleContext& ctx) {
  const DataFormat format(ctx.node, kAxes);
  Attributes attributes = format.window();
  attributes["kernel_shape"] = format.spatial("ksize");
  return {format.from_planes(op(kType.text, {format.to_planes(ctx.input(0))}, attributes))};
}

// While training, it uses the data's own statistics. Layer norms are written that way too.
Operands batch_norm(const RuleContext& ctx) {
  enum Input : uint8_t { kData, kScale, kOffset, kMean, kVariance };
  const Value scale = along_channels(ctx, ctx.input(kScale));
  const Value x = cast(ctx.input(kData), scale.dtype());
  Value mean = along_channels(ctx, ctx.input(kMean));
  Value variance = along_channels(ctx, ctx.input(kVariance));
  if (ctx.node.flag("is_training", true)) {
    const int64_t rank = ctx.node.text("data_format").size() == 5 ? 5 : 4;
    Axes axes = axis_range(0, rank);
    std::erase(axes, DataFormat(ctx.node, rank - 2).is_planar() ? 1 : rank - 1);
    mean = reduce("Mean", x, axes);
    const Value centred = x - mean;
    variance = reduce("Mean", centred * centred, axes);
  }
  const Value factor = scale / op("Sqrt", {variance + ctx.node.number("epsilon", 1e-4)});
  const Value y = x * factor + (along_channels(ctx, ctx.input(kOffset)) - mean * factor);
  return {cast(y, ctx.input(kData).dtype())};
}

// ONNX divides `alpha` by the size.
Operands local_response_norm(const RuleContext& ctx) {
  const int64_t radius = ctx.node.integer("depth_radius", 5);
  if (radius < 0 || radius > INT32_MAX) fail<ModelError>("its depth_radius cannot be ", radius);
  const int64_t size = 2 * radius + 1;
  const Attributes attributes = {{"size", size},
                                 {"alpha", ctx.node.number("alpha", 1) * static_cast<double>(size)},
                                 {"beta", ctx.node.number("beta", 0.5)},
                                 {"bias", ctx.node.number("bias", 1)}};
  return {channels_last(op("LRN", {channels_first(ctx.input(0))}, attributes))};
}

Resizing resizing_of(const RuleContext& ctx) {
  return {ctx.as_int64(1), ctx.node.flag("align_corners"), ctx.node.flag("half_pixel_centers")};
}

Operands resize_bilinearly(const RuleContext& ctx) {
  return {resize_linearly(ctx.input(0), resizing_of(ctx))};
}
Operands resize_by_nearest(const RuleContext& ctx) {
  return {resize_to_nearest(ctx.input(0), resizing_of(ctx))};
}

SpatialBlocks spatial_blocks_of(const RuleContext& ctx) {
  return {ctx.as_int64(1), ctx.as_int64(2), ctx.list_length(1)};
}

Operands to_batch(const RuleContext& ctx) {
  return {move_space_to_batch(ctx.input(0), spatial_blocks_of(ctx))};
}
Operands from_batch(const RuleContext& ctx) {
  return {move_batch_to_space(ctx.input(0), spatial_blocks_of(ctx))};
}

Operands to_depth(const RuleContext& ctx) {
  const DataFormat format(ctx.node, 2);
  const Value pixels = format.to_pixels(ctx.input(0));
  return {format.from_pixels(move_space_to_depth(pixels, ctx.node.integer("block_size")))};
}

Operands from_depth(const RuleContext& ctx) {
  const DataFormat format(ctx.node, 2);
  const Value pixels = format.to_pixels(ctx.input(0));
  return {format.from_pixels(move_depth_to_space(pixels, ctx.node.integer("block_size")))};
}

}  // namespace

std::span<const Rule> network_rules() {
  static constexpr Rule kRules[] = {
      {"AvgPool", pooling<"AveragePool", 2>, kKeepsChannels},
      {"AvgPool3D", pooling<"AveragePool", 3>, kKeepsChannels},
      {"BatchMatMul", batched_product},
      {"BatchMatMulV2", batched_product},
      {"BatchMatMulV3", batched_product},
      {"BatchToSpaceND", from_batch, kKeepsChannels},
      {"BiasAdd", add_bias, kKeepsChannels},
      {"Conv2D", convolution<2>},
      {"Conv2DBackpropInput", transposed_convolution},
      {"Conv3D", convolution<3>},
      {"DepthToSpace", from_depth},
      {"DepthwiseConv2dNative", depthwise_convolution},
      {"Einsum", einstein_sum},
      {"FusedBatchNorm", batch_norm, kKeepsChannels},
      {"FusedBatchNormV2", batch_norm, kKeepsChannels},
      {"FusedBatchNormV3", batch_norm, kKeepsChannels},
      {"LRN", local_response_norm, kKeepsChannels},
      {"MatMul", matrix_product},
      {"MaxPool", pooling<"MaxPool", 2>, kKeepsChannels},
      {"MaxPool3D", pooling<"MaxPool", 3>, kKeepsChannels},
      {"ResizeBilinear", resize_bilinearly, kKeepsChannels},
      {"ResizeNearestNeighbor", resize_by_nearest, kKeepsChannels},
      {"SpaceToBatchND", to_batch, kKeepsChannels},
      {"SpaceToDepth", to_depth},
  };
  return kRules;
}

}  // namespace hr::tensorflow
