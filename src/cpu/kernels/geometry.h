// Sliding windows over channels-last data of one to three spatial axes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/shape.h"
#include "cpu/simd/windows.h"
#include "ir/attributes.h"

namespace hr::cpu {

/// It always has a depth, a height and a width. The leading ones have size 1 where the data has fewer axes.
struct Geometry {
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    /// The padding.
    int64_t before = 0;
    int64_t after = 0;

    /// Where the first tap of this window falls in the input. It is negative in the padding.
    int64_t start_of(int64_t window) const { return window * stride - before; }
    /// From a window's first tap to its last.
    int64_t extent() const { return (taps - 1) * dilation + 1; }
    bool contains(int64_t at) const { return static_cast<uint64_t>(at) < static_cast<uint64_t>(input); }
  };
  static constexpr int64_t kAxes = 3;
  /// Of a tensor, with its batch and its channels.
  static constexpr int64_t kMaxTensorRank = kAxes + 2;

  Geometry() = default;
  Geometry(const ir::Window& window, const Shape& x);

  const Axis& depth() const { return axes[0]; }
  const Axis& height() const { return axes[1]; }
  const Axis& width() const { return axes[2]; }
  Axis& width() { return axes[2]; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  /// Where a row of taps is one run of memory, it becomes one tap. Gives how many taps that one stands for.
  int64_t merge_row_of_taps();

  Axis axes[kAxes];
  int64_t channels = 0;
};

/// The input of a window. T is float, or std::byte for pixels of any type.
template <class T>
struct PaddedImage {
  const T* data;
  /// The pixel that every tap outside the image reads.
  const T* padding;
  /// In units of T.
  int64_t pixel_size;
};

/// Steps through the pixels of the result, over all images.
class PixelCursor {
 public:
  PixelCursor(const Geometry& geometry, int64_t pixel);
  void advance() {
    ++at_[2];
    if (at_[2] == geometry_.width().output) start_next_row();
  }

  int64_t image() const { return image_; }
  int64_t at(int64_t axis) const { return at_[axis]; }
  int64_t y() const { return at_[1]; }
  int64_t x() const { return at_[2]; }

  /// Writes where each tap's pixel starts to every `step`-th entry of `table`.
  template <class T>
  void list_taps(PaddedImage<T> input, const T** table, int64_t step = 1) const;

  /// The same, and faster away from the borders. `previous` is the last pixel's list, which may be `table`,
  /// or null if there is none.
  template <class T>
  void list_next_taps(PaddedImage<T> input, const std::type_identity_t<T>* const* previous, const T** table,
                      int64_t step = 1) const {
    const Geometry::Axis& width = geometry_.width();
    const int64_t left = width.start_of(x());
    const bool both_are_inside = left >= width.stride && left + width.extent() <= width.input;
    if (previous == nullptr || !both_are_inside) return list_taps(input, table, step);
    const int64_t shift = width.stride * input.pixel_size;
    const int64_t end = geometry_.taps() * step;
    for (int64_t i = 0; i < end; i += step)
      table[i] = previous[i] == input.padding ? input.padding : previous[i] + shift;
  }

 private:
  void start_next_row();

  const Geometry& geometry_;
  int64_t image_ = 0;
  int64_t at_[Geometry::kAxes] = {};
};

/// The pixels of one padded input row that the depthwise kernel can touch.
inline int64_t depthwise_span(const Geometry::Axis& width) {
  return (round_up(width.output, kDepthwisePixels) - 1) * width.stride + width.extent();
}

/// What all the rows of a depthwise convolution have in common. `table` has rows of `span` pixels.
DepthwiseRow describe_depthwise(const ir::Conv& conv, const void* weights, const std::byte* const* table,
                                int64_t span);

}  // namespace hr::cpu
