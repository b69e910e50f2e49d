// What convolutions and pools share. A tap is one position of a kernel.
#pragma once

#include <cstdint>
#include <string_view>

#include "lower/node_context.h"

namespace hr::lower {

/// The IR's convolution and pooling are channels-last, so each is wrapped in these transposes.
inline Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, b.rank(x) - 1); }
inline Value channels_first(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, 1); }
/// ONNX's weights, [filters, channels / groups, taps...], as the IR's: [taps..., channels / groups, filters].
Value taps_first(Builder& b, Value w);

/// The number of spatial axes in [batch, channels, spatial axes...]. Throws ShapeError if there is none.
int64_t spatial_rank(const Shape& shape);
/// The kernel's shape, checked against the data `x` and the attribute `kernel_shape`.
Shape taps_of(const Builder& b, const NodeContext& node, Value x, Value w);
/// An attribute with `count` values from `least` to 2^30, which default to `least`.
Shape window_attribute(const NodeContext& node, std::string_view name, int64_t count, int64_t least);
std::string_view auto_pad_of(const NodeContext& node);
/// From the attributes that convolution and pooling have in common.
ir::Window window_of(const NodeContext& node, const Shape& x, const Shape& taps);

/// A kConv, on operands in the IR's layout. There may be no bias.
Value emit_conv(Builder& b, Value x, Value w, Value bias, const ir::Window& window, int64_t groups);
/// ONNX's Conv. There may be no bias.
Value convolve(Builder& b, const NodeContext& node, Value x, Value w, Value bias = {});
/// The transpose of the kConv that has `w`, `forward` and `groups`, and reads images of `sizes`.
Value convolve_back(Builder& b, Value x, Value w, Value bias, const ir::Window& forward, int64_t groups,
                    const Shape& sizes);

}  // namespace hr::lower
