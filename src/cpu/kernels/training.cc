// The kernels of training that pass once over their operands, and so are bound by memory.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/element.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/partial_sums.h"

namespace hr::cpu {
namespace {

using ir::Op;

std::optional<Kernel> compile_column_sums(const KernelRequest& request) {
  if (!request.is_f32(Op::kColumnSums)) return std::nullopt;
  constexpr int64_t kMinPartElements = 32 << 10;
  const int64_t size = request.input(0).size();
  const int64_t rows = size / request.node.type.shape[1];
  const PartialSums parts(request, rows, size / kMinPartElements, /*reserved_bytes=*/0);
  return kernel_with(parts, parts.scratch_bytes());
}

void launch_column_sums(const KernelJob& job) {
  const auto& parts = job.params<PartialSums>();
  const int64_t columns = job.node.type.shape[1];
  // The inner loop goes down the columns, so it gets rows that stay in L1.
  const int64_t rows_at_once = std::max<int64_t>(1024 / columns, 4);
  job.for_each(parts.count(), [&](int64_t part, std::byte*) {
    float* const out = parts.result(job, part);
    std::fill_n(out, 2 * columns, 0.0F);
    const int64_t end = parts.first_row(part + 1);
    for (int64_t row = parts.first_row(part); row < end; row += rows_at_once) {
      const ColumnSumsBlock block = {.a = job.in(0) + row * columns,
                                     .b = job.in(1) + row * columns,
                                     .a_centre = job.in(2),
                                     .b_centre = job.in(3),
                                     .rows = std::min(rows_at_once, end - row),
                                     .columns = columns};
      job.simd.arrays.column_sums(block, out);
    }
  });
  parts.add_up(job);
}

std::optional<Kernel> compile_noise(const KernelRequest& request) {
  return plain_kernel_if(request.is_f32(Op::kNoise));
}

void launch_noise(const KernelJob& job) {
  const std::array<uint32_t, 2> keys = ir::noise_keys(job.node.get<ir::Random>(), job.in<uint32_t>(0));
  job.for_ranges(job.node.type.size(), 1, [&](int64_t begin, int64_t end, std::byte*) {
    job.simd.arrays.noise(keys, begin, end - begin, job.out() + begin);
  });
}

std::optional<Kernel> compile_update(const KernelRequest& request) {
  return plain_kernel_if(request.is_f32(Op::kUpdate) && request.input(0).dtype != DType::kFloat64);
}

// Threads get whole cache lines.
void launch_update(const KernelJob& job) {
  using Operand = ir::UpdateOperand;
  const int64_t size = job.inputs[Operand::kWeight].type->size();
  const auto scale = static_cast<float>(*job.in<double>(Operand::kScale));
  const ir::Coefficients& coefficients = *job.in<ir::Coefficients>(Operand::kCoefficients);
  std::atomic<bool> is_finite = true;
  job.for_ranges(ceil_div(size, kLineFloats), 4 * kLineFloats, [&](int64_t begin, int64_t end, std::byte*) {
    const int64_t first = begin * kLineFloats;
    // kUpdate is the one operation that writes to its operands.
    const auto writable = [&](size_t operand) {
      return operand < job.inputs.size() ? const_cast<float*>(job.in(operand)) + first : nullptr;
    };
    const UpdateBlock block = {.weights = writable(Operand::kWeight),
                               .first_moment = writable(Operand::kMoments),
                               .second_moment = writable(Operand::kMoments + 1),
                               .gradient = job.in(Operand::kGradient) + first,
                               .count = std::min(end * kLineFloats, size) - first,
                               .scale = scale};
    const bool is_block_finite = job.simd.arrays.update(block, coefficients);
    if (!is_block_finite) is_finite = false;
  });
  *job.out() = is_finite ? 0 : 1;
}

// The gradient of a gather of rows, such as an embedding's.
std::optional<Kernel> compile_add_rows(const KernelRequest& request) {
  if (!request.is_f32(Op::kScatter)) return std::nullopt;
  const auto& scatter = request.node.get<ir::Scatter>();
  const bool picks_rows = scatter.axis == ir::Scatter::kByTuples && request.input(1).shape.back() == 1;
  if (!picks_rows || scatter.combine != Op::kAdd) return std::nullopt;
  return Kernel{.may_overwrite = 1};
}

void launch_add_rows(const KernelJob& job) {
  const int64_t rows = job.node.type.shape[0];
  const int64_t width = job.node.type.size() / rows;
  if (job.in(0) != job.out()) std::memcpy(job.out(), job.in(0), job.node.type.bytes());
  const ir::Operand& indices = job.inputs[1];
  const Load<int64_t> load = loader<int64_t>(indices.type->dtype);
  const int64_t count = indices.type->size();
  for (int64_t i = 0; i < count; ++i) {
    float* const row = job.out() + ir::checked_index(load(indices.data, i), rows) * width;
    const float* const terms[] = {row, job.in(2) + i * width};
    job.simd.windows.sum_pool(terms, std::ssize(terms), width, /*scale=*/1, row);
  }
}

}  // namespace

const Family kColumnSums = {"column_sums", compile_column_sums, launch_column_sums};
const Family kNoise = {"noise", compile_noise, launch_noise};
const Family kUpdate = {"update", compile_update, launch_update};
const Family kAddRows = {"add_rows", compile_add_rows, launch_add_rows};

}  // namespace hr::cpu
