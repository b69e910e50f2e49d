#pragma once

#include <bit>

#include "cpu/family.h"

namespace hr::cpu {

/// A small result that sums over many rows. The rows are cut into parts by the shapes alone, and the parts'
/// results are added in order, so the number of threads cannot change it.
class PartialSums {
 public:
  static constexpr int64_t kMostParts = 32;

  PartialSums() = default;
  /// The kernel keeps the first `own_bytes` of each thread's scratch.
  PartialSums(const Request& request, int64_t rows, int64_t wanted, int64_t own_bytes)
      : rows_(rows), size_(round_up(request.node.type.size(), 16)), offset_(round_up(own_bytes, kAlignment)) {
    constexpr int64_t kMostFloats = 1 << 20;
    count_ = static_cast<int64_t>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min({wanted, rows, kMostFloats / size_}), 1, kMostParts)));
    scratch_bytes_ =
        offset_ + (count_ > 1 ? ceil_div(count_, request.threads) * size_ * int64_t{sizeof(float)} : 0);
  }

  int64_t count() const { return count_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t first_row(int64_t part) const { return rows_ * part / count_; }

  float* result(const Job& job, int64_t part) const {
    if (count_ == 1) return job.out();
    std::byte* const scratch = job.scratch + part % job.threads.count * job.kernel.scratch_bytes;
    return reinterpret_cast<float*>(scratch + offset_) + part / job.threads.count * size_;
  }

  void add_up(const Job& job) const {
    if (count_ == 1) return;
    job.for_ranges(job.node.type.size(), count_, [&](int64_t begin, int64_t end, std::byte*) {
      const float* parts[kMostParts];
      for (int64_t part = 0; part < count_; ++part) parts[part] = result(job, part) + begin;
      job.simd.pool(parts, count_, end - begin, false, 1, job.out() + begin);
    });
  }

 private:
  int64_t rows_ = 0, size_ = 0, offset_ = 0, count_ = 1, scratch_bytes_ = 0;
};

}  // namespace hr::cpu
