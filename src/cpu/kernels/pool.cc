// Pooling, and the positions of its maxima, which its gradient needs.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_pool(const KernelRequest& request) {
  const bool has_bytes = request.node.op == ir::Op::kPool && request.node.type.dtype == DType::kUInt8;
  const bool is_pool = has_bytes || request.is_f32(ir::Op::kPool) || request.is_f32(ir::Op::kMaxPoolIndices);
  if (!is_pool || request.node.type.rank() > Geometry::kMaxTensorRank) return std::nullopt;
  const Geometry geometry(request.node.get<ir::Pool>().window, request.input(0).shape);
  // The scratch holds the table of taps, and then the pixel that stands for the padding.
  return kernel_with(geometry, geometry.taps() * kPointerBytes + geometry.channels * kFloatBytes);
}

// What a window's sum is divided by.
int64_t divisor_of_window(ir::Pool::Kind kind, const Geometry& geometry, const PixelCursor& cursor) {
  if (kind == ir::Pool::kSum) return 1;
  const bool counts_padding = kind == ir::Pool::kMeanWithPadding;
  int64_t count = 1;
  for (int64_t i = 0; i < Geometry::kAxes; ++i) {
    const Geometry::Axis& axis = geometry.axes[i];
    const int64_t begin = counts_padding ? -axis.before : 0;
    const int64_t end = counts_padding ? axis.input + axis.after : axis.input;
    int64_t counted = 0;
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t at = axis.start_of(cursor.at(i)) + tap * axis.dilation;
      if (at >= begin && at < end) ++counted;
    }
    count *= counted;
  }
  return count;
}

void pool_pixels(const KernelJob& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& geometry = job.params<Geometry>();
  const WindowLoops& loops = job.simd.windows;
  const ir::Pool::Kind kind = job.node.get<ir::Pool>().kind;
  const int64_t channels = geometry.channels;
  const int64_t taps = geometry.taps();
  auto* const table = reinterpret_cast<const float**>(scratch);
  auto* const padding = reinterpret_cast<float*>(table + taps);
  std::fill_n(padding, channels, kind == ir::Pool::kMax ? -INFINITY : 0);
  const PaddedImage<float> image = {job.in(0), padding, channels};

  PixelCursor cursor(geometry, begin);
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    cursor.list_next_taps(image, pixel > begin ? table : nullptr, table);
    float* const out = job.out() + pixel * channels;
    if (job.node.op == ir::Op::kMaxPoolIndices) {
      loops.max_pool_indices(table, taps, channels, out);
    } else if (kind == ir::Pool::kMax) {
      loops.max_pool(table, taps, channels, out);
    } else {
      const float scale = 1 / static_cast<float>(divisor_of_window(kind, geometry, cursor));
      loops.sum_pool(table, taps, channels, scale, out);
    }
    cursor.advance();
  }
}

void pool_byte_pixels(const KernelJob& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& geometry = job.params<Geometry>();
  const int64_t channels = geometry.channels;
  const int64_t taps = geometry.taps();
  auto* const table = reinterpret_cast<const std::byte**>(scratch);
  auto* const padding = reinterpret_cast<std::byte*>(table + taps);
  std::fill_n(padding, channels, std::byte{0});
  const PaddedImage<std::byte> image = {job.in<std::byte>(0), padding, channels};

  PixelCursor cursor(geometry, begin);
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    cursor.list_next_taps(image, pixel > begin ? table : nullptr, table);
    job.simd.windows.max_pool_bytes(table, taps, channels, job.out<uint8_t>() + pixel * channels);
    cursor.advance();
  }
}

void launch_pool(const KernelJob& job) {
  const auto& geometry = job.params<Geometry>();
  const int64_t pixels = job.node.type.size() / geometry.channels;
  const int64_t pixel_cost = geometry.taps() * (geometry.channels + 16) / 2;
  const auto pool = job.node.type.dtype == DType::kUInt8 ? pool_byte_pixels : pool_pixels;
  job.for_ranges(pixels, pixel_cost,
                 [&](int64_t begin, int64_t end, std::byte* scratch) { pool(job, begin, end, scratch); });
}

}  // namespace

const Family kPool = {"pool", compile_pool, launch_pool};

}  // namespace hr::cpu
