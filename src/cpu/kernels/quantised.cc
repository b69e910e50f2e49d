// Requantisation that follows no product, and tables of bytes.
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_requantise(const KernelRequest& request) {
  return plain_kernel_if(request.node.op == ir::Op::kRequantise && size_of(request.node.type.dtype) == 1);
}

void launch_requantise(const KernelJob& job) {
  const int64_t columns = job.node.type.shape.back();
  ir::Epilogue epilogue;
  epilogue.rescale.to = job.node.type.dtype;
  epilogue.rescale.fixed_point = job.node.get<ir::Requantisation>();
  job.for_ranges(job.node.type.size() / columns, 2 * columns, [&](int64_t begin, int64_t end, std::byte*) {
    job.simd.arrays.rescale({.epilogue = &epilogue,
                             .sums = job.in<int32_t>(0) + begin * columns,
                             .rows = end - begin,
                             .columns = columns,
                             .sums_stride = columns,
                             .scales = job.in<int32_t>(1),
                             .shifts = job.in<int32_t>(2),
                             .out = job.out<uint8_t>() + begin * columns,
                             .out_stride = columns});
  });
}

std::optional<Kernel> compile_lookup(const KernelRequest& request) {
  if (request.node.op != ir::Op::kLookup) return std::nullopt;
  Kernel kernel;
  // All operands but the table.
  for (size_t i = 1; i < request.node.inputs.size(); ++i) kernel.may_overwrite |= 1U << i;
  return kernel;
}

void launch_lookup(const KernelJob& job) {
  const auto* const table = job.in<uint8_t>(0);
  const bool is_binary = job.inputs.size() == 3;
  job.for_ranges(job.node.type.size(), 1, [&](int64_t begin, int64_t end, std::byte*) {
    const uint8_t* const a = job.in<uint8_t>(1) + begin;
    uint8_t* const out = job.out<uint8_t>() + begin;
    if (is_binary) {
      job.simd.arrays.look_up_pairs(table, a, job.in<uint8_t>(2) + begin, end - begin, out);
    } else {
      job.simd.arrays.look_up(table, a, /*rows=*/1, /*stride=*/0, end - begin, out);
    }
  });
}

}  // namespace

const Family kRequantise = {"requantise", compile_requantise, launch_requantise};
const Family kLookup = {"lookup", compile_lookup, launch_lookup};

}  // namespace hr::cpu
