// TensorFlow's operations on images, which TFLite has too, as ONNX nodes. Sizes are int64.
#pragma once

#include "formats/translation/nodes.h"

namespace hr::translation {

/// These images are channels-last and ONNX's channels-first. The layout pass cancels the transposes.
Value channels_first(const Value& x, int64_t rank = 4);
Value channels_last(const Value& x, int64_t rank = 4);

struct Resizing {
  /// The new height and width.
  Value size;
  bool aligns_corners;
  bool has_half_pixel_centres;
};

/// The height or the width in a resize. The output's pixels are `span` / `intervals` apart in the input.
struct AxisResize {
  AxisResize(const Value& x, const Resizing& resizing, int64_t axis);

  Value last_input_pixel;
  /// 0, 1, ...
  Value output_pixels;
  Value span;
  Value intervals;
};

Value resize_to_nearest(Value x, const Resizing& resizing);
/// Gives float32.
Value resize_linearly(const Value& x, const Resizing& resizing);

Value move_space_to_depth(const Value& x, int64_t block_size);
Value move_depth_to_space(const Value& x, int64_t block_size);

/// `blocks` has a size for each of the spatial axes, and `margins` is [spatial axes, 2].
struct SpatialBlocks {
  Value blocks, margins;
  int64_t spatial_axes;
  /// What the margins are padded with. No value stands for 0.
  Value fill = {};
};
Value move_space_to_batch(const Value& x, const SpatialBlocks& space);
Value move_batch_to_space(const Value& x, const SpatialBlocks& space);

struct TransposedConvolution {
  Shape strides, dilations;
  /// With the batch and the channels.
  Value output_shape;
  /// The other padding is VALID.
  bool has_same_padding;
};
/// The weights are in ONNX's order.
Value convolve_backwards(const Value& x, const Value& weights, const TransposedConvolution& conv);

}  // namespace hr::translation
