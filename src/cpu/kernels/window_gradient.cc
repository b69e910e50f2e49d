// The input gradient of pooling and of depthwise convolutions. A task owns rows of the result, and gathers
// into them from the windows that cover them, so no two threads add to one place.
#include <algorithm>

#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"

namespace hr::cpu {
namespace {

// The geometry is that of the forward pass, whose input is this node's result.
std::optional<Kernel> compile_window_gradient(const KernelRequest& request) {
  if (!request.is_f32(ir::Op::kWindowGradient) || request.node.type.rank() > Geometry::kMaxTensorRank)
    return std::nullopt;
  return kernel_with(Geometry(request.node.get<ir::WindowGradient>().window, request.node.type.shape));
}

// The window that has `at` under this tap, or -1.
int64_t window_over(const Geometry::Axis& axis, int64_t at, int64_t tap) {
  const int64_t start = at + axis.before - tap * axis.dilation;
  if (start < 0 || start % axis.stride != 0) return -1;
  const int64_t window = start / axis.stride;
  return window < axis.output ? window : -1;
}

// Adds one row of windows, through one row of taps, to a row of the image.
void add_row_of_windows(const KernelJob& job, int64_t window_row, int64_t tap_row, float* out) {
  const auto& geometry = job.params<Geometry>();
  const Geometry::Axis& width = geometry.width();
  const int64_t channels = geometry.channels;
  const bool is_max_pool = job.node.get<ir::WindowGradient>().is_max_pool;
  for (int64_t tap_column = 0; tap_column < width.taps; ++tap_column) {
    // Where this tap of window 0 falls, and the windows for which it is inside the image.
    const int64_t shift = tap_column * width.dilation - width.before;
    const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), width.stride);
    const int64_t end =
        std::min(width.output, ceil_div(std::max<int64_t>(width.input - shift, 0), width.stride));
    if (first >= end) continue;
    const int64_t tap = tap_row * width.taps + tap_column;
    const int64_t offset = (window_row * width.output + first) * channels;
    job.simd.windows.window_gradient({.gradient = job.in(0) + offset,
                                      .weights = is_max_pool ? nullptr : job.in(1) + tap * channels,
                                      .indices = is_max_pool ? job.in(1) + offset : nullptr,
                                      .tap = static_cast<float>(tap),
                                      .count = end - first,
                                      .channels = channels,
                                      .out = out + (first * width.stride + shift) * channels,
                                      .out_stride = width.stride * channels});
  }
}

// Rows are numbered through all planes of all images.
void add_covering_windows(const KernelJob& job, int64_t row, float* out) {
  const auto& geometry = job.params<Geometry>();
  const Geometry::Axis& depth = geometry.depth();
  const Geometry::Axis& height = geometry.height();
  const int64_t plane = row / height.input;
  const int64_t image = plane / depth.input;
  for (int64_t tap_row = 0; tap_row < depth.taps * height.taps; ++tap_row) {
    const int64_t z = window_over(depth, plane % depth.input, tap_row / height.taps);
    const int64_t y = window_over(height, row % height.input, tap_row % height.taps);
    if (z >= 0 && y >= 0)
      add_row_of_windows(job, (image * depth.output + z) * height.output + y, tap_row, out);
  }
}

void launch_window_gradient(const KernelJob& job) {
  const auto& geometry = job.params<Geometry>();
  const int64_t row_floats = geometry.width().input * geometry.channels;
  const int64_t rows = job.node.type.size() / row_floats;
  job.for_ranges(rows, 4 * row_floats, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t row = begin; row < end; ++row) {
      float* const out = job.out() + row * row_floats;
      std::fill_n(out, row_floats, 0.0F);
      add_covering_windows(job, row, out);
    }
  });
}

}  // namespace

const Family kWindowGradient = {"window_gradient", compile_window_gradient, launch_window_gradient};

}  // namespace hr::cpu
