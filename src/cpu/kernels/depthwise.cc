// Depthwise convolution. A row of the result is cut into strips, each one call of the inner loop.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "cpu/prepare.h"

namespace hr::cpu {
namespace {

struct DepthwiseParams {
  // It has one window for each strip, which is as wide as all that the strip reads.
  Geometry strips;
  int64_t strip_width;
  // Of the input and of the result.
  int64_t pixel_bytes;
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
                       .pixel_bytes = conv.groups * static_cast<int64_t>(size_of(request.input(0).dtype))};
  Geometry::Axis& width = p.strips.width();
  Geometry::Axis one_strip = width;
  one_strip.output = p.strip_width;
  width.output = ceil_div(width.output, p.strip_width);
  width.taps = depthwise_span(one_strip);
  width.stride *= p.strip_width;
  width.dilation = 1;
  // The scratch holds the table of pixels, and then the pixel that stands for the padding.
  return kernel_with(p, p.strips.taps() * kPointerBytes + p.pixel_bytes, residual_bit(conv.epilogue));
}

// What all strips have in common.
DepthwiseRow describe_depthwise(const KernelJob& job, const std::byte* const* table) {
  const Geometry& strips = job.params<DepthwiseParams>().strips;
  const auto& conv = job.node.get<ir::Conv>();
  DepthwiseRow row = {.pixels = table,
                      .span = strips.width().taps,
                      .tap_rows = strips.depth().taps * strips.height().taps,
                      .tap_columns = conv.window.taps.back(),
                      .stride = conv.window.strides.back(),
                      .dilation = conv.window.dilations.back(),
                      .weights = job.inputs[1].data,
                      .channels = conv.groups};
  if (conv.input_zero_point) {
    row.quantised = &conv;
    row.multipliers = job.in<int32_t>(conv.epilogue.scale_operand());
    row.shifts = job.in<int32_t>(conv.epilogue.scale_operand() + 1);
  }
  return row;
}

void filter_strips(const KernelJob& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& p = job.params<DepthwiseParams>();
  const auto& conv = job.node.get<ir::Conv>();
  auto* const table = reinterpret_cast<const std::byte**>(scratch);
  std::byte* const padding = scratch + p.strips.taps() * kPointerBytes;
  std::memset(padding, conv.input_zero_point.value_or(0), p.pixel_bytes);
  const PaddedImage<std::byte> image = {job.in<std::byte>(0), padding, p.pixel_bytes};

  DepthwiseRow row = describe_depthwise(job, table);
  PixelCursor cursor(p.strips, begin);
  const int64_t width = conv.window.output.back();
  int64_t pixel = begin / p.strips.width().output * width + cursor.x() * p.strip_width;
  for (int64_t strip = begin; strip < end; ++strip) {
    cursor.list_taps(image, table);
    row.width = std::min(p.strip_width, width - cursor.x() * p.strip_width);
    row.out = job.out<std::byte>() + pixel * p.pixel_bytes;
    row.post_ops = post_ops_at(job, 0, pixel * row.channels);
    job.simd.windows.depthwise(row);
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
