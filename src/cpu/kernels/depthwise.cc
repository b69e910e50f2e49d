// Depthwise convolution. A row of the result is cut into strips, each one call of the inner loop.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "cpu/prepare.h"

namespace hr::cpu {
namespace {

struct DepthwiseParams {
  // It has one window for each strip, which is as wide as all that the strip reads.
  Geometry strips;
  int64_t strip_width;
  // Of the input.
  int64_t pixel_bytes;
  // The scratch holds any sums, the table of pixels, and then the pixel that stands for the padding.
  int64_t table_offset;
};

// A strip is nearly always a whole row. Only a long filter over a long signal needs several, so that threads
// can share it and it can be interrupted.
int64_t strip_width_for(const ir::Conv& conv) {
  constexpr int64_t kMaxProducts = 1 << 26;
  const int64_t pixels = ceil_div(kMaxProducts, conv.groups * product(conv.window.taps));
  return std::min(conv.window.output.back(), round_up(pixels, kDepthwisePixels));
}

std::optional<Kernel> compile_depthwise(const KernelRequest& request) {
  if (request.node.op != ir::Op::kConv || !is_depthwise(request.node, request.input(0))) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  DepthwiseParams p = {.strips = Geometry(conv.window, request.input(0).shape),
                       .strip_width = strip_width_for(conv),
                       .pixel_bytes = conv.groups * static_cast<int64_t>(size_of(request.input(0).dtype)),
                       .table_offset = sums_bytes_for(conv.epilogue, /*rows=*/0)};
  Geometry::Axis& width = p.strips.width();
  Geometry::Axis one_strip = width;
  one_strip.output = p.strip_width;
  width.output = ceil_div(width.output, p.strip_width);
  width.taps = depthwise_span(one_strip);
  width.stride *= p.strip_width;
  width.dilation = 1;
  return kernel_with(p, p.table_offset + p.strips.taps() * kPointerBytes + p.pixel_bytes,
                     residual_bit(conv.epilogue));
}

void filter_strips(const KernelJob& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& p = job.params<DepthwiseParams>();
  const auto& conv = job.node.get<ir::Conv>();
  auto* const table = reinterpret_cast<const std::byte**>(scratch + p.table_offset);
  std::byte* const padding = scratch + p.table_offset + p.strips.taps() * kPointerBytes;
  std::memset(padding, conv.padding_value, p.pixel_bytes);
  const PaddedImage<std::byte> image = {job.in<std::byte>(0), padding, p.pixel_bytes};

  DepthwiseRow row = describe_depthwise(conv, job.inputs[1].data, table, p.strips.width().taps);
  const BoundEpilogue epilogue(job);
  PixelCursor cursor(p.strips, begin);
  const int64_t width = conv.window.output.back();
  int64_t pixel = begin / p.strips.width().output * width + cursor.x() * p.strip_width;
  for (int64_t strip = begin; strip < end; ++strip) {
    cursor.list_taps(image, table);
    row.width = std::min(p.strip_width, width - cursor.x() * p.strip_width);
    row.out = job.out<std::byte>() + pixel * row.channels * size_of(job.node.type.dtype);
    epilogue.filter(row, pixel * row.channels, scratch);
    pixel += row.width;
    cursor.advance();
  }
}

void launch_depthwise(const KernelJob& job) {
  const auto& p = job.params<DepthwiseParams>();
  const auto& conv = job.node.get<ir::Conv>();
  const int64_t rows = job.node.type.size() / (conv.window.output.back() * conv.groups);
  const int64_t strip_cost = p.strip_width * conv.groups * product(conv.window.taps) / 4;
  job.for_ranges(
      rows * p.strips.width().output, strip_cost,
      [&](int64_t begin, int64_t end, std::byte* scratch) { filter_strips(job, begin, end, scratch); });
}

}  // namespace

const Family kDepthwise = {"depthwise", compile_depthwise, launch_depthwise};

}  // namespace hr::cpu
