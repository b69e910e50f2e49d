// The squared distances from rows to points.
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_distances(const KernelRequest& request) {
  return plain_kernel_if(request.is_f32(ir::Op::kDistances));
}

void launch_distances(const KernelJob& job) {
  const int64_t depth = job.inputs[0].type->shape[1];
  const int64_t count = job.node.type.shape[1];
  job.for_ranges(job.node.type.shape[0], (depth / 8 + 1) * count,
                 [&](int64_t begin, int64_t end, std::byte*) {
                   // So many rows stay in the cache while the points pass by.
                   constexpr int64_t kRowsInBlock = 64;
                   for (int64_t first = begin; first < end; first += kRowsInBlock) {
                     job.simd.arrays.distances({.x = job.in(0) + first * depth,
                                                .points = job.in(1),
                                                .rows = std::min(kRowsInBlock, end - first),
                                                .depth = depth,
                                                .count = count,
                                                .out = job.out() + first * count});
                   }
                 });
}

}  // namespace

const Family kDistances = {"distances", compile_distances, launch_distances};

}  // namespace hr::cpu
