// What convolutions and pools share.
#pragma once

#include <string_view>

#include "lower/lowering.h"

namespace hr::lower {

/// The IR has convolution and pooling channels-last, so each is wrapped in these transposes.
inline Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, b.rank(x) - 1); }
inline Value channels_first(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, 1); }
/// Of [batch, channels, spatial axes...]. Throws ShapeError on a lower rank.
int64_t spatial_rank(const Shape& shape);
/// An attribute with `count` values from `least` to 2^30, which default to `least`.
Shape window_attribute(const NodeContext& node, std::string_view name, int64_t count, int64_t least);
/// From the attributes that convolution and pooling have in common.
ir::Window window_of(const NodeContext& node, const Shape& x, const Shape& taps);
/// ONNX's Conv. There may be no bias. With `fill`, the padding is that instead of 0.
Value convolve(Builder& b, const NodeContext& node, Value x, Value w, Value bias = {}, Value fill = {});
/// The transpose of the kConv that has `w`, `forward` and `groups`, and reads images of `sizes`.
Value convolve_back(Builder& b, Value x, Value w, Value bias, const ir::Window& forward, int64_t groups,
                    const Shape& sizes);

}  // namespace hr::lower
