#include "cpu/kernels/geometry.h"

#include <cstddef>
#include <utility>

namespace hr::cpu {

Geometry::Geometry(const ir::Window& window, const Shape& x) : channels(x.back()) {
  const size_t rank = window.taps.size();
  for (size_t i = 0; i < rank; ++i) {
    axes[kAxes - rank + i] = {.input = x[i + 1],
                              .output = window.output[i],
                              .taps = window.taps[i],
                              .stride = window.strides[i],
                              .dilation = window.dilations[i],
                              .before = window.before[i],
                              .after = window.after[i]};
  }
}

int64_t Geometry::merge_row_of_taps() {
  Axis& axis = width();
  const bool reads_padding = axis.before != 0 || axis.start_of(axis.output - 1) + axis.taps > axis.input;
  if (axis.dilation != 1 || reads_padding) return 1;
  return std::exchange(axis.taps, 1);
}

PixelCursor::PixelCursor(const Geometry& geometry, int64_t pixel) : geometry_(geometry) {
  for (int64_t axis = Geometry::kAxes - 1; axis >= 0; --axis) {
    at_[axis] = pixel % geometry.axes[axis].output;
    pixel /= geometry.axes[axis].output;
  }
  image_ = pixel;
}

void PixelCursor::start_next_row() {
  at_[Geometry::kAxes - 1] = 0;
  for (int64_t axis = Geometry::kAxes - 2; axis >= 0; --axis) {
    ++at_[axis];
    if (at_[axis] < geometry_.axes[axis].output) return;
    at_[axis] = 0;
  }
  ++image_;
}

template <class T>
void PixelCursor::list_taps(PaddedImage<T> input, const T** table, int64_t step) const {
  const Geometry::Axis depth = geometry_.depth();
  const Geometry::Axis height = geometry_.height();
  const Geometry::Axis width = geometry_.width();
  for (int64_t i = 0; i < depth.taps; ++i) {
    const int64_t plane = depth.start_of(at_[0]) + i * depth.dilation;
    for (int64_t j = 0; j < height.taps; ++j) {
      const int64_t row = height.start_of(at_[1]) + j * height.dilation;
      const bool has_row = depth.contains(plane) && height.contains(row);
      const int64_t row_start =
          has_row ? ((image_ * depth.input + plane) * height.input + row) * width.input : 0;
      int64_t column = width.start_of(at_[2]);
      for (int64_t k = 0; k < width.taps; ++k) {
        const bool is_inside = has_row && width.contains(column);
        *table = is_inside ? input.data + (row_start + column) * input.pixel_size : input.padding;
        table += step;
        column += width.dilation;
      }
    }
  }
}

template void PixelCursor::list_taps(PaddedImage<float>, const float**, int64_t) const;
template void PixelCursor::list_taps(PaddedImage<std::byte>, const std::byte**, int64_t) const;

DepthwiseRow describe_depthwise(const ir::Conv& conv, const void* weights, const std::byte* const* table,
                                int64_t span) {
  const ir::Window& window = conv.window;
  return {.pixels = table,
          .span = span,
          .tap_rows = product(window.taps) / window.taps.back(),
          .tap_columns = window.taps.back(),
          .stride = window.strides.back(),
          .dilation = window.dilations.back(),
          .format = conv.format,
          .weights = weights,
          .all_channels = conv.groups,
          .first_channel = 0,
          .channels = conv.groups,
          .out_stride = conv.groups};
}

}  // namespace hr::cpu
