#include "cpu/geometry.h"

#include <utility>

namespace hr::cpu {

Geometry::Geometry(const ir::Window& window, const Shape& x) : channels(x.back()) {
  const size_t rank = window.taps.size();
  for (size_t i = 0; i < rank; ++i) {
    axes[kAxes - rank + i] = {x[i + 1],          window.output[i],    window.taps[i],
                              window.strides[i], window.dilations[i], window.before[i],
                              window.after[i]};
  }
}

int64_t Geometry::merge_row_of_taps() {
  Axis& width = axes[2];
  const bool is_one_run = width.dilation == 1 && width.before == 0 &&
                          (width.output - 1) * width.stride + width.taps <= width.input;
  return is_one_run ? std::exchange(width.taps, 1) : 1;
}

PixelCursor::PixelCursor(const Geometry& geometry, int64_t pixel) : geometry_(geometry) {
  for (int64_t axis = Geometry::kAxes - 1; axis >= 0; pixel /= geometry.axes[axis--].output) {
    at_[axis] = pixel % geometry.axes[axis].output;
  }
  image_ = pixel;
}

void PixelCursor::advance() {
  for (int64_t axis = Geometry::kAxes - 1; axis >= 0; --axis) {
    if (++at_[axis] < geometry_.axes[axis].output) return;
    at_[axis] = 0;
  }
  ++image_;
}

void PixelCursor::list_taps(const float* x, const float* padding, const float** table, int64_t step) const {
  const Geometry::Axis depth = geometry_.axes[0], height = geometry_.axes[1], width = geometry_.axes[2];
  const int64_t channels = geometry_.channels;
  const auto inside = [](int64_t at, const Geometry::Axis& axis) {
    return static_cast<uint64_t>(at) < static_cast<uint64_t>(axis.input);
  };
  for (int64_t i = 0, z = at_[0] * depth.stride - depth.before; i < depth.taps; ++i, z += depth.dilation) {
    for (int64_t j = 0, y = at_[1] * height.stride - height.before; j < height.taps;
         ++j, y += height.dilation) {
      const bool has_row = inside(z, depth) && inside(y, height);
      const int64_t row = has_row ? ((image_ * depth.input + z) * height.input + y) * width.input : 0;
      for (int64_t k = 0, column = at_[2] * width.stride - width.before; k < width.taps;
           ++k, column += width.dilation, table += step) {
        *table = has_row && inside(column, width) ? x + (row + column) * channels : padding;
      }
    }
  }
}

Finish finish_at(const Job& job, int64_t column, int64_t offset) {
  const ir::Epilogue& epilogue = *job.node.epilogue();
  return {epilogue.bias ? job.in(2) + column : nullptr,
          epilogue.residual ? job.in(epilogue.residual_operand()) + offset : nullptr, epilogue.bounds,
          epilogue.activation};
}

}  // namespace hr::cpu
