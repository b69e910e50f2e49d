// The kernels of training that are bound by memory.
#include <atomic>

#include "base/element.h"
#include "cpu/geometry.h"
#include "cpu/partial_sums.h"

namespace hr::cpu {
namespace {

using ir::Op;

std::optional<Kernel> compile_sums(const Request& request) {
  if (!request.is_f32(Op::kColumnSums)) return std::nullopt;
  const int64_t size = request.input(0).size();
  const PartialSums parts(request, size / request.node.type.shape[1], size >> 15, 0);
  return kernel_with(parts, parts.scratch_bytes());
}

void launch_sums(const Job& job) {
  const auto& parts = job.params<PartialSums>();
  const int64_t columns = job.node.type.shape[1], stretch = std::max<int64_t>(1024 / columns, 4);
  job.for_each_forward(parts.count(), [&](int64_t part, std::byte*) {
    float* const out = parts.result(job, part);
    std::fill_n(out, 2 * columns, 0.0F);
    for (int64_t row = parts.first_row(part), end = parts.first_row(part + 1); row < end; row += stretch) {
      job.simd.training.column_sums(
          {job.in(0) + row * columns, job.in(1) + row * columns, job.in(2), job.in(3)},
          std::min(stretch, end - row), columns, out);
    }
  });
  parts.add_up(job);
}

std::optional<Kernel> compile_spread(const Request& request) {
  if (!request.is_f32(Op::kWindowGradient) || request.node.type.rank() > 2 + Geometry::kAxes)
    return std::nullopt;
  return kernel_with(Geometry(request.node.get<ir::WindowGradient>().window, request.node.type.shape));
}

// The window that has `at` under this tap, or -1.
int64_t window_over(const Geometry::Axis& axis, int64_t at, int64_t tap) {
  const int64_t start = at + axis.before - tap * axis.dilation;
  return start >= 0 && start % axis.stride == 0 && start / axis.stride < axis.output ? start / axis.stride
                                                                                     : -1;
}

// Adds one row of windows, through one row of taps, to a row of the image.
void spread_row(const Job& job, int64_t source_row, int64_t tap_row, float* out) {
  const auto& geometry = job.params<Geometry>();
  const Geometry::Axis& width = geometry.axes[2];
  const int64_t channels = geometry.channels;
  const bool is_max_pool = job.node.get<ir::WindowGradient>().is_max_pool;
  for (int64_t k = 0; k < width.taps; ++k) {
    const int64_t shift = k * width.dilation - width.before, tap = tap_row * width.taps + k;
    const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), width.stride),
                  end = std::min(width.output,
                                 ceil_div(std::max<int64_t>(width.input - shift, 0), width.stride));
    if (first >= end) continue;
    const int64_t at = (source_row * width.output + first) * channels;
    job.simd.training.spread({job.in(0) + at, is_max_pool ? nullptr : job.in(1) + tap * channels,
                              is_max_pool ? job.in(1) + at : nullptr, static_cast<float>(tap), end - first,
                              channels, out + (first * width.stride + shift) * channels,
                              width.stride * channels});
  }
}

void launch_spread(const Job& job) {
  const auto& geometry = job.params<Geometry>();
  const Geometry::Axis &depth = geometry.axes[0], &height = geometry.axes[1];
  const int64_t row_floats = geometry.axes[2].input * geometry.channels;
  job.for_ranges(job.node.type.size() / row_floats, 4 * row_floats,
                 [&](int64_t begin, int64_t end, std::byte*) {
                   for (int64_t row = begin; row < end; ++row) {
                     float* const out = job.out() + row * row_floats;
                     std::fill_n(out, row_floats, 0.0F);
                     const int64_t plane = row / height.input, image = plane / depth.input;
                     for (int64_t tap_row = 0; tap_row < depth.taps * height.taps; ++tap_row) {
                       const int64_t z = window_over(depth, plane % depth.input, tap_row / height.taps),
                                     y = window_over(height, row % height.input, tap_row % height.taps);
                       if (z >= 0 && y >= 0)
                         spread_row(job, (image * depth.output + z) * height.output + y, tap_row, out);
                     }
                   }
                 });
}

template <Op kOp>
std::optional<Kernel> compile_plain(const Request& request) {
  return request.is_f32(kOp) && request.input(0).dtype != DType::kFloat64 ? std::optional(Kernel())
                                                                          : std::nullopt;
}

void launch_noise(const Job& job) {
  const std::array<uint32_t, 2> keys = ir::noise_keys(job.node.get<ir::Random>(), job.in<uint32_t>(0));
  job.for_ranges(job.node.type.size(), 1, [&](int64_t begin, int64_t end, std::byte*) {
    job.simd.training.noise(keys, begin, end - begin, job.out() + begin);
  });
}

void launch_update(const Job& job) {
  using Operand = ir::UpdateOperand;
  constexpr int64_t kLine = 16;
  const int64_t size = job.inputs[0].type->size();
  std::atomic<bool> is_finite = true;
  job.for_ranges(ceil_div(size, kLine), 4 * kLine, [&](int64_t begin, int64_t end, std::byte*) {
    const auto part_of = [&](size_t i) {
      return i < job.inputs.size() ? const_cast<float*>(job.in(i)) + begin * kLine : nullptr;
    };
    const UpdateBlock block = {part_of(Operand::kWeight),
                               part_of(Operand::kMoments),
                               part_of(Operand::kMoments + 1),
                               part_of(Operand::kGradient),
                               std::min(end * kLine, size) - begin * kLine,
                               static_cast<float>(*job.in<double>(Operand::kScale))};
    if (!job.simd.training.update(block, *job.in<ir::Coefficients>(Operand::kCoefficients)))
      is_finite = false;
  });
  *job.out() = is_finite ? 0 : 1;
}

// The gradient of a gathering of rows, such as an embedding's.
std::optional<Kernel> compile_add_rows(const Request& request) {
  if (!request.is_f32(Op::kScatter)) return std::nullopt;
  const auto& scatter = request.node.get<ir::Scatter>();
  const bool serves = scatter.axis == ir::Scatter::kByTuples && scatter.combine == Op::kAdd &&
                      request.input(1).shape.back() == 1;
  return serves ? std::optional(Kernel{.may_overwrite = 1}) : std::nullopt;
}

void launch_add_rows(const Job& job) {
  const int64_t rows = job.node.type.shape[0], width = job.node.type.size() / rows;
  if (job.in(0) != job.out()) std::memcpy(job.out(), job.in(0), job.node.type.bytes());
  const Load<int64_t> read = loader<int64_t>(job.inputs[1].type->dtype);
  for (int64_t i = 0, count = job.inputs[1].type->size(); i < count; ++i) {
    float* const row = job.out() + ir::checked_index(read(job.inputs[1].data, i), rows) * width;
    const float* const terms[] = {row, job.in(2) + i * width};
    job.simd.pool(terms, 2, width, false, 1, row);
  }
}

}  // namespace

const Family kColumnSums = {"column_sums", compile_sums, launch_sums};
const Family kSpread = {"spread", compile_spread, launch_spread};
const Family kNoise = {"noise", compile_plain<Op::kNoise>, launch_noise};
const Family kUpdate = {"update", compile_plain<Op::kUpdate>, launch_update};
const Family kAddRows = {"add_rows", compile_add_rows, launch_add_rows};

}  // namespace hr::cpu
