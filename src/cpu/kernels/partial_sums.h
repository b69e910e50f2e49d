#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "cpu/kernels/family.h"

namespace hr::cpu {

/// A small result that sums over many rows. The rows are cut into parts by the shapes alone, and the parts'
/// results are added in order, so the number of threads cannot change the sum.
class PartialSums {
 public:
  static constexpr int64_t kMaxParts = 32;

  PartialSums() = default;
  /// The parts' results lie in the threads' scratch, after the `reserved_bytes` that the kernel uses itself.
  PartialSums(const KernelRequest& request, int64_t rows, int64_t wanted_parts, int64_t reserved_bytes)
      : rows_(rows),
        part_floats_(round_up(request.node.type.size(), kLineFloats)),
        offset_(round_up(reserved_bytes, kAlignment)) {
    constexpr int64_t kMaxFloats = 1 << 20;
    const int64_t possible_parts = std::min({wanted_parts, rows, kMaxFloats / part_floats_});
    count_ =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(possible_parts, 1, kMaxParts)));
    const int64_t parts_per_thread = count_ > 1 ? ceil_div(count_, request.threads) : 0;
    scratch_bytes_ = offset_ + parts_per_thread * part_floats_ * kFloatBytes;
  }

  int64_t count() const { return count_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t first_row(int64_t part) const { return rows_ * part / count_; }

  float* result(const KernelJob& job, int64_t part) const {
    if (count_ == 1) return job.out();
    auto* const results = reinterpret_cast<float*>(job.scratch_of(part % job.threads.count) + offset_);
    return results + part / job.threads.count * part_floats_;
  }

  void add_up(const KernelJob& job) const {
    if (count_ == 1) return;
    job.for_ranges(job.node.type.size(), count_, [&](int64_t begin, int64_t end, std::byte*) {
      const float* parts[kMaxParts];
      for (int64_t part = 0; part < count_; ++part) parts[part] = result(job, part) + begin;
      job.simd.windows.sum_pool(parts, count_, end - begin, /*scale=*/1, job.out() + begin);
    });
  }

 private:
  int64_t rows_ = 0;
  int64_t part_floats_ = 0;
  int64_t offset_ = 0;
  int64_t count_ = 1;
  int64_t scratch_bytes_ = 0;
};

}  // namespace hr::cpu
