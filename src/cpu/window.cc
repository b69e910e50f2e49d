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

std::optional<Kernel> compile_depthwise(const Request& request) {
  if (request.node.op != ir::Op::kConv || !is_depthwise(request.node, request.input(0))) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  // Seen as one window per row of the result, as wide as the whole padded row.
  Geometry rows(conv.window, request.input(0).shape);
  Geometry::Axis& width = rows.axes[2];
  width = {.input = width.input, .taps = depthwise_span(width), .before = width.before};
  if (conv.zero_code) rows.channels /= sizeof(float);
  return kernel_with(rows, scratch_bytes(rows.taps(), rows.channels), residual_bit(conv.epilogue));
}

void launch_depthwise(const Job& job) {
  const auto& rows = job.params<Geometry>();
  const auto& conv = job.node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  const int64_t width = window.output.back(), row_floats = width * rows.channels, span = rows.axes[2].taps;
  job.for_ranges(job.node.type.size() / (width * conv.groups), width * conv.groups * product(window.taps) / 4,
                 [&](int64_t begin, int64_t end, std::byte* scratch) {
                   auto* table = reinterpret_cast<const float**>(scratch);
                   auto* const zeros = reinterpret_cast<float*>(table + rows.taps());
                   std::memset(zeros, conv.zero_code.value_or(0), rows.channels * sizeof(float));
                   DepthwiseRow row = {table,
                                       span,
                                       rows.taps() / span,
                                       window.taps.back(),
                                       window.strides.back(),
                                       window.dilations.back(),
                                       job.in(1),
                                       conv.groups,
                                       width};
                   if (const size_t factors = conv.epilogue.scale_operand(); conv.zero_code)
                     row.of_bytes = &conv, row.multipliers = job.in(factors),
                     row.shifts = job.in(factors + 1);
                   PixelCursor cursor(rows, begin);
                   for (int64_t offset = begin * row_floats; offset < end * row_floats;
                        offset += row_floats, cursor.advance()) {
                     cursor.list_taps(job.in(0), zeros, table, 1);
                     row.out = job.out() + offset, row.finish = finish_at(job, 0, offset);
                     job.simd.depthwise(row);
                   }
                 });
}

std::optional<Kernel> compile_pool(const Request& request) {
  if (!(request.is_f32(ir::Op::kPool) || request.is_f32(ir::Op::kWinners)) ||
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
          if (job.node.op == ir::Op::kWinners) {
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
