// The inner loops that slide a window over an image, with vectors along the channels. A pixel is its channels
// in a row, and a window is a list of pointers to pixels, one for each tap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"
#include "cpu/simd/post_ops.h"
#include "ir/attributes.h"

namespace hr::cpu {

/// The neighbouring pixels that the depthwise kernel holds in registers at once.
inline constexpr int64_t kDepthwisePixels = 8;
/// The height and the width of the grouped kernel's window.
inline constexpr int kGroupedTaps = 3;

/// Some channels of one row of a depthwise convolution's result.
struct DepthwiseRow {
  /// [tap row][span]: the pixels of the padded input, enough for whole groups of kDepthwisePixels.
  const std::byte* const* pixels;
  int64_t span, tap_rows, tap_columns, stride, dilation;
  ir::ProductFormat format;
  /// [tap row][tap column][channel]. In the integer formats, a word joins rows of taps.
  const void* weights;
  /// Of the pixels and the weights.
  int64_t all_channels;
  /// The result and the post-operations' operands start at the first of these channels.
  int64_t first_channel, channels;
  int64_t width;
  void* out;
  /// From pixel to pixel of the result, in elements.
  int64_t out_stride;
  PostOps post_ops;
};

/// The products of one tile of Winograd's method, for some channels, and where its pixels go.
struct WinogradTile {
  const float* points;
  int64_t point_stride, channels;
  /// Those inside the image.
  int64_t rows, columns;
  float* out;
  int64_t row_stride, column_stride;
  PostOps post_ops;
};

/// One tap of a kWindowGradient, for a row of `count` pixels. With weights, out[i] += gradient[i] * weights.
/// With indices, out[i] += gradient[i] in the channels where indices[i] is `tap`.
struct WindowGradientRow {
  const float* gradient;
  const float* weights;
  const float* indices;
  float tap;
  int64_t count, channels;
  float* out;
  int64_t out_stride;
};

struct WindowLoops {
  void (*depthwise)(const DepthwiseRow& row);
  /// The best format that `depthwise` takes for pixels of bytes. With kUInt8Int8 it takes kUInt8Int16 too.
  ir::ProductFormat byte_depthwise_format;
  /// For floats in groups whose size divides `lanes`. The weights are [tap row][tap column][channel of the
  /// group][channel], and the stride is 1 or 2. The table has kDepthwisePixels to spare.
  void (*grouped)(const DepthwiseRow& row, int64_t group_size);
  int64_t lanes;

  /// From the (tile + 2)^2 `pixels` to as many rows of `channels`, `stride` apart. `tile` is 2 or 4.
  void (*winograd_input)(int64_t tile, const float* const* pixels, int64_t channels, float* out,
                         int64_t stride);
  void (*winograd_output)(int64_t tile, const WinogradTile& points);
  /// `taps` is [9][count]. Sets each tap to 0 that is below `fraction` of the largest of its nine.
  void (*zero_tiny_taps)(float* taps, int64_t count, float fraction);
  /// The sum of the squares of each pixel's channels. `count` is a multiple of 4.
  void (*sums_of_squares)(const float* const* pixels, int64_t count, int64_t channels, float* out);

  /// out[c] = the maximum of taps[t][c]
  void (*max_pool)(const float* const* taps, int64_t tap_count, int64_t channels, float* out);
  void (*max_pool_bytes)(const std::byte* const* taps, int64_t tap_count, int64_t channels, uint8_t* out);
  /// out[c] = scale * the sum of taps[t][c]
  void (*sum_pool)(const float* const* taps, int64_t tap_count, int64_t channels, float scale, float* out);
  /// out[c] = (out[c] if it `accumulates`) + the sum of weights[t] * taps[t][c]
  /// The first tap may be `out`, but no other.
  void (*weighted_sum)(const float* const* taps, const float* weights, int64_t tap_count, int64_t channels,
                       bool accumulates, float* out);

  /// out[c] = the first t at which taps[t][c] is largest
  void (*max_pool_indices)(const float* const* taps, int64_t tap_count, int64_t channels, float* out);
  void (*window_gradient)(const WindowGradientRow& row);
  /// out[t][c] += the sum over k below `count` of pixels[k][t][c] * gradient[k][c]
  void (*depthwise_gradient)(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
                             int64_t channels, float* out);
};

/// Null if this build or this processor lacks `isa`.
const WindowLoops* window_loops(Isa isa);

}  // namespace hr::cpu
