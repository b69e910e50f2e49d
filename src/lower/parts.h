// Pieces that the lowerings of several files share.
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

/// The IR has convolution and pooling channels-last, so each is wrapped in these transposes.
inline Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, b.rank(x) - 1); }
inline Value channels_first(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, 1); }
/// Of [batch, channels, spatial axes...]. Throws ShapeError on a lower rank.
int64_t spatial_rank(const Shape& shape);
/// An attribute with `count` values from `least` to 2^30, which default to `least`.
Shape window_attribute(const Call& call, std::string_view name, int64_t count, int64_t least);
/// From the attributes that convolution and pooling have in common.
ir::Window window_of(const Call& call, const Shape& x, const Shape& taps);
/// ONNX's Conv. There may be no bias. With `fill`, the padding is that instead of 0.
Value convolve(Builder& b, const Call& call, Value x, Value w, Value bias = {}, Value fill = {});
/// The transpose of the kConv that has `w`, `forward` and `groups`, and reads images of `sizes`.
Value convolve_back(Builder& b, Value x, Value w, Value bias, const ir::Window& forward, int64_t groups,
                    const Shape& sizes);

/// `shape`, with those of `rest` after it.
Shape joined(Shape shape, const Shape& rest);
/// Sizes [begin, end) of `shape`.
Shape part_of(const Shape& shape, int64_t begin, int64_t end = INT64_MAX);
/// The vector `x` along `axis` of a tensor of that rank.
Value along(Builder& b, Value x, int64_t axis, int64_t rank);
/// 0, 1, ... as int64, along `axis` in the same way.
Value count_along(Builder& b, int64_t count, int64_t axis, int64_t rank);

/// The activation of that name, such as "LeakyRelu", with the parameters that it takes from the front of
/// `alphas` and `betas`.
Value activate(Builder& b, std::string_view name, Value x, std::vector<double>& alphas,
               std::vector<double>& betas);
/// The same for ONNX Runtime's fused operators, by their attributes.
Value fused_activation(Builder& b, const Call& call, Value x);
/// Cast, with its attributes for the tiny floats.
Value cast_saturating(Builder& b, const Call& call, Value x, DType to);
/// To zero mean and unit variance over the axes from `axis` on.
Value standardise(Builder& b, Value x, int64_t axis, double epsilon);
/// To a root mean square of 1 over the same axes.
Value normalise_rms(Builder& b, Value x, int64_t axis, double epsilon);
/// What that multiplies by, in at least float32. The axes keep size 1.
Value inverse_rms(Builder& b, Value x, int64_t axis, double epsilon);
/// Reverses the first `lengths[i]` steps of each sequence in [steps, batch, ...].
Value reverse_sequences(Builder& b, Value x, Value lengths);
/// Writes `update` into `cache` along `axis`, at `positions` [batch, count].
Value write_at(Builder& b, Value cache, Value update, int64_t axis, Value positions);
/// Uniform in [0, 1) or standard normal, as float64, by the node's `seed`.
Value draw(Builder& b, const Call& call, const Shape& shape, bool normal);
/// The `bits`-bit fields of each byte, lowest first, as float32. The last axis grows by 8 / `bits`.
Value unpack_fields(Builder& b, Value bytes, int64_t bits);

}  // namespace hr::lower
