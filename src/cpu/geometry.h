// Sliding windows over channels-last data of one to three spatial axes.
#pragma once

#include <cstdint>

#include "cpu/family.h"

namespace hr::cpu {

/// Always depth, height and width; the leading ones have size 1 where the data has fewer.
struct Geometry {
  struct Axis {
    int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
  };
  static constexpr int64_t kAxes = 3;

  Geometry() = default;
  Geometry(const ir::Window& window, const Shape& x);

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  /// Where a row of taps is one run of memory, it becomes one tap. Gives how many that stands for.
  int64_t merge_row_of_taps();

  Axis axes[kAxes];
  int64_t channels = 0;
};

/// Steps through the pixels of the result, over all images.
class PixelCursor {
 public:
  PixelCursor(const Geometry& geometry, int64_t pixel);
  void advance();
  int64_t image() const { return image_; }
  int64_t at(int64_t axis) const { return at_[axis]; }

  /// Writes where each tap's pixel starts in `x`, or `padding`, to every `step`-th entry of `table`.
  void list_taps(const float* x, const float* padding, const float** table, int64_t step) const;
  /// The same, and faster away from the borders. `before` is the last pixel's list, which may be `table`.
  void list_next_taps(const float* x, const float* padding, const float* const* before, const float** table,
                      int64_t step) const {
    const Geometry::Axis& width = geometry_.axes[2];
    const int64_t left = at_[2] * width.stride - width.before, shift = width.stride * geometry_.channels;
    if (before == nullptr || left < width.stride || left + (width.taps - 1) * width.dilation >= width.input)
      return list_taps(x, padding, table, step);
    for (int64_t at = 0, end = geometry_.taps() * step; at < end; at += step)
      table[at] = before[at] == padding ? padding : before[at] + shift;
  }

 private:
  const Geometry& geometry_;
  int64_t image_ = 0;
  int64_t at_[Geometry::kAxes] = {};
};

/// The pixels of one padded input row that the depthwise kernel can touch.
inline int64_t depthwise_span(const Geometry::Axis& width) {
  return (round_up(width.output, kDepthwisePixels) - 1) * width.stride + (width.taps - 1) * width.dilation +
         1;
}

/// The epilogue of a kConv or kMatMul job, at a column and an offset into the result.
Finish finish_at(const Job& job, int64_t column, int64_t offset);

}  // namespace hr::cpu
