#include "formats/translation/images.h"

#include "base/fail.h"
#include "formats/translation/arrays.h"

namespace hr::translation {

Value channels_first(const Value& x, int64_t rank) { return transpose(x, moving_axes(rank, rank - 1, 1, 1)); }
Value channels_last(const Value& x, int64_t rank) { return transpose(x, moving_axes(rank, 1, 1, rank - 1)); }

AxisResize::AxisResize(const Value& x, const Resizing& resizing, int64_t axis) {
  const Value from = size_along(x, axis);
  const Value to = slice(flatten(resizing.size), axis - 1, axis);
  last_input_pixel = from - 1;
  output_pixels = iota(to);
  span = resizing.aligns_corners ? where(less(to.constant_like(1), to), from - 1, from) : from;
  intervals = at_least(resizing.aligns_corners ? to - 1 : to, 1);
}

Value resize_to_nearest(Value x, const Resizing& resizing) {
  const double centre = resizing.has_half_pixel_centres ? 0.5 : 0;
  for (const int64_t axis : {2, 1}) {
    const AxisResize resize(x, resizing, axis);
    const Value spacing = cast(resize.span, DType::kFloat32) / cast(resize.intervals, DType::kFloat32);
    const Value source = (cast(resize.output_pixels, DType::kFloat32) + centre) * spacing;
    const Value nearest = resizing.aligns_corners ? round_away(source) : op("Floor", {source});
    x = gather(x, op("Min", {cast(nearest, DType::kInt64), resize.last_input_pixel}), axis);
  }
  return x;
}

Value resize_linearly(const Value& x, const Resizing& resizing) {
  const char* transformation = "asymmetric";
  if (resizing.aligns_corners) transformation = "align_corners";
  if (resizing.has_half_pixel_centres) transformation = "half_pixel";
  const Attributes attributes = {{"mode", "linear"}, {"coordinate_transformation_mode", transformation}};
  const Value planes = channels_first(cast(x, DType::kFloat32));
  const Value sizes = concat({shape_of(planes, 0, 2), flatten(resizing.size)});
  return channels_last(op("Resize", {planes, Value(), Value(), sizes}, attributes));
}

// Both of these swap the middle two axes of [batch * rows of blocks, a, b, rest].

Value move_space_to_depth(const Value& x, int64_t block_size) {
  const Value block = constant(x, Tensor::of(Shape{block_size}));
  const Value height = size_along(x, 1) / block;
  const Value width = size_along(x, 2) / block;
  const Value rows = reshape(x, concat({Shape{-1}, block, width, size_along(x, 3) * block}));
  return reshape(transpose(rows, {0, 2, 1, 3}), concat({size_along(x, 0), height, width, Shape{-1}}));
}

Value move_depth_to_space(const Value& x, int64_t block_size) {
  const Value block = constant(x, Tensor::of(Shape{block_size}));
  const Value rows = reshape(x, concat({Shape{-1}, size_along(x, 2), block, size_along(x, 3) / block}));
  const Value shape = concat({size_along(x, 0), shape_of(x, 1, 3) * block, Shape{-1}});
  return reshape(transpose(rows, {0, 2, 1, 3}), shape);
}

// From [batch, count 1, block 1, count 2, block 2, ..., channels] to [blocks..., batch, counts..., channels].
static Axes blocks_first(int64_t spatial_axes) {
  if (spatial_axes > (kMaxRank - 2) / 2) fail<ModelError>("it has too many axes of blocks");
  Axes order;
  for (int64_t i = 1; i <= spatial_axes; ++i) order.push_back(2 * i);
  order.push_back(0);
  for (int64_t i = 0; i <= spatial_axes; ++i) order.push_back(2 * i + 1);
  return order;
}

// Negative margins crop.
static Value pad_spatial_axes(const Value& x, const SpatialBlocks& space, const Value& margins) {
  return op("Pad", {x, onnx_pads(margins), space.fill, axis_range(1, space.spatial_axes + 1)});
}

Value move_space_to_batch(const Value& x, const SpatialBlocks& space) {
  const Axes order = blocks_first(space.spatial_axes);
  const Value padded = pad_spatial_axes(x, space, space.margins);
  const Value channels = size_along(padded, -1);
  const Value counts = shape_of(padded, 1, -1) / space.blocks;
  const Value interleaved = flatten(concat({unsqueeze(counts, {1}), unsqueeze(space.blocks, {1})}, 1));
  const Value split = reshape(padded, concat({size_along(padded, 0), interleaved, channels}));
  return reshape(transpose(split, order), concat({Shape{-1}, counts, channels}));
}

Value move_batch_to_space(const Value& x, const SpatialBlocks& space) {
  const Axes order = inverse(blocks_first(space.spatial_axes));
  const Value split = reshape(x, concat({space.blocks, Shape{-1}, shape_of(x, 1)}));
  const Value shape = concat({Shape{-1}, shape_of(x, 1, -1) * space.blocks, size_along(x, -1)});
  return pad_spatial_axes(reshape(transpose(split, order), shape), space, -space.margins);
}

Value convolve_backwards(const Value& x, const Value& weights, const TransposedConvolution& conv) {
  const int64_t rank = std::ssize(conv.strides) + 2;
  const Value full = op("ConvTranspose", {channels_first(x, rank), weights},
                        {{"strides", conv.strides}, {"dilations", conv.dilations}});
  const Value wanted = slice(conv.output_shape, 1, -1);
  Value cut_before = wanted * 0;
  if (conv.has_same_padding) {
    const Value strides = constant(x, Tensor::of(conv.strides));
    const Value extent = (shape_of(weights, 2) - 1) * constant(x, Tensor::of(conv.dilations)) + 1;
    cut_before = at_least((wanted - 1) / strides * strides + extent - wanted, 0) / 2;
  }
  const Value pads = concat({-cut_before, wanted - shape_of(full, 2) + cut_before});
  return channels_last(op("Pad", {full, pads, Value(), axis_range(2, rank)}), rank);
}

}  // namespace hr::translation
