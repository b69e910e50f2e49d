// Depthwise convolution and pooling: windows that keep channels apart.
#include <cmath>

#include "cpu/geometry.h"
#include "cpu/prepare.h"

namespace hr::cpu {
namespace {

// The scratch holds a table of pointers, and after it the pixel that stands for the padding.
int64_t scratch_bytes(int64_t entries, int64_t channels) {
  return entries * int64_t{sizeof(float*)} + channels * int64_t{sizeof(float)};
}

const float* make_padding(const float** table, int64_t entries, int64_t channels, float value) {
  auto* padding = reinterpret_cast<float*>(table + entries);
  std::fill_n(padding, channels, value);
  return padding;
}

// The pixels of a row that one call of the kernel makes. Only a long filter over a long signal needs more
// than one, to be shared between threads and to be interrupted.
int64_t stretch_of(const ir::Conv& conv) {
  constexpr int64_t kMostProducts = 1 << 26;
  const int64_t pixels = ceil_div(kMostProducts, conv.groups * product(conv.window.taps));
  return std::min(conv.window.output.back(), round_up(pixels, kDepthwisePixels));
}

std::optional<Kernel> compile_depthwise(const Request& request) {
  if (request.node.op != ir::Op::kConv || !is_depthwise(request.node, request.input(0))) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  // Seen as one window for each stretch of the result, as wide as all that the stretch reads.
  Geometry stretches(conv.window, request.input(0).shape);
  Geometry::Axis& width = stretches.axes[2];
  Geometry::Axis stretch = width;
  stretch.output = stretch_of(conv);
  width.output = ceil_div(width.output, stretch.output);
  width.taps = depthwise_span(stretch);
  width.stride *= stretch.output;
  width.dilation = 1;
  if (conv.zero_code) stretches.channels /= sizeof(float);
  return kernel_with(stretches, scratch_bytes(stretches.taps(), stretches.channels),
                     residual_bit(conv.epilogue));
}

void filter_stretches(const Job& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& stretches = job.params<Geometry>();
  const auto& conv = job.node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  const int64_t width = window.output.back(), stretch = stretch_of(conv);
  const int64_t span = stretches.axes[2].taps, per_row = stretches.axes[2].output;
  auto* table = reinterpret_cast<const float**>(scratch);
  auto* const zeros = reinterpret_cast<float*>(table + stretches.taps());
  std::memset(zeros, conv.zero_code.value_or(0), stretches.channels * sizeof(float));
  DepthwiseRow row = {table,
                      span,
                      stretches.taps() / span,
                      window.taps.back(),
                      window.strides.back(),
                      window.dilations.back(),
                      job.in(1),
                      conv.groups};
  if (conv.zero_code) {
    row.of_bytes = &conv;
    row.multipliers = job.in(conv.epilogue.scale_operand());
    row.shifts = job.in(conv.epilogue.scale_operand() + 1);
  }
  PixelCursor cursor(stretches, begin);
  int64_t offset = (begin / per_row * width + cursor.at(2) * stretch) * stretches.channels;
  for (int64_t i = begin; i < end; ++i, cursor.advance()) {
    cursor.list_taps(job.in(0), zeros, table, 1);
    row.width = std::min(stretch, width - cursor.at(2) * stretch);
    row.out = job.out() + offset;
    row.finish = finish_at(job, 0, offset);
    job.simd.depthwise(row);
    offset += row.width * stretches.channels;
  }
}

void launch_depthwise(const Job& job) {
  const auto& conv = job.node.get<ir::Conv>();
  const int64_t rows = job.node.type.size() / (conv.window.output.back() * conv.groups);
  const int64_t cost = stretch_of(conv) * conv.groups * product(conv.window.taps) / 4;
  job.for_ranges(
      rows * job.params<Geometry>().axes[2].output, cost,
      [&](int64_t begin, int64_t end, std::byte* scratch) { filter_stretches(job, begin, end, scratch); });
}

std::optional<Kernel> compile_pool(const Request& request) {
  if (!(request.is_f32(ir::Op::kPool) || request.is_f32(ir::Op::kMaxPoolIndices)) ||
      request.node.type.rank() > 2 + Geometry::kAxes)
    return std::nullopt;
  const Geometry geometry(request.node.get<ir::Pool>().window, request.input(0).shape);
  return kernel_with(geometry, scratch_bytes(geometry.taps(), geometry.channels));
}

// What a mean divides by.
int64_t counted_taps(const Geometry& geometry, const PixelCursor& cursor, bool with_padding) {
  int64_t count = 1;
  for (int64_t i = 0; i < Geometry::kAxes; ++i) {
    const Geometry::Axis& axis = geometry.axes[i];
    const int64_t low = with_padding ? -axis.before : 0, high = axis.input + (with_padding ? axis.after : 0);
    int64_t along = 0;
    for (int64_t tap = 0, at = cursor.at(i) * axis.stride - axis.before; tap < axis.taps;
         ++tap, at += axis.dilation) {
      along += at >= low && at < high ? 1 : 0;
    }
    count *= along;
  }
  return count;
}

void launch_pool(const Job& job) {
  const auto& geometry = job.params<Geometry>();
  const ir::Pool::Kind kind = job.node.get<ir::Pool>().kind;
  const bool is_max = kind == ir::Pool::kMax;
  const int64_t channels = geometry.channels, taps = geometry.taps();
  job.for_ranges(
      job.node.type.size() / channels, taps * (channels + 16) / 2,
      [&](int64_t begin, int64_t end, std::byte* scratch) {
        auto* table = reinterpret_cast<const float**>(scratch);
        const float* padding = make_padding(table, taps, channels, is_max ? -INFINITY : 0);
        PixelCursor cursor(geometry, begin);
        for (int64_t pixel = begin; pixel < end; ++pixel, cursor.advance()) {
          cursor.list_next_taps(job.in(0), padding, pixel > begin ? table : nullptr, table, 1);
          if (job.node.op == ir::Op::kMaxPoolIndices) {
            job.simd.training.winners(table, taps, channels, job.out() + pixel * channels);
            continue;
          }
          const int64_t count =
              kind < ir::Pool::kMean ? 1 : counted_taps(geometry, cursor, kind == ir::Pool::kMeanWithPadding);
          job.simd.pool(table, taps, channels, is_max, 1 / static_cast<float>(count),
                        job.out() + pixel * channels);
        }
      });
}

}  // namespace

const Family kDepthwise = {"depthwise", compile_depthwise, launch_depthwise};
const Family kPool = {"pool", compile_pool, launch_pool};

}  // namespace hr::cpu
