#include "cpu/peak.h"

#include <algorithm>
#include <cstdint>
#include <memory>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "cpu/isa.h"
#include "cpu/simd/simd.h"

namespace hr::cpu {

// Calls `work(i)` once for each thread of the pool, and gives the best time of a few rounds of that.
template <class Work>
static double best_seconds(int rounds, const Work& work) {
  ThreadPool& pool = ThreadPool::shared();
  const ThreadPool::Caller caller(pool);
  trace::Time best = INT64_MAX;
  for (int round = 0; round < rounds; ++round) {
    const trace::Time start = trace::now();
    pool.for_each(pool.size(), pool.size(), [&](int64_t index, int) { work(index); });
    best = std::min(best, trace::now() - start);
  }
  return static_cast<double>(best) * 1e-9;
}

static double measure_flops_per_second(const Simd& simd, int threads) {
  constexpr int64_t kSteps = 400'000;
  const double flops_per_step = simd.products.multiply_adds(1);
  const double seconds = best_seconds(25, [&](int64_t) { simd.products.multiply_adds(kSteps); });
  return flops_per_step * kSteps * threads / seconds;
}

static double measure_bytes_per_second(const Simd& simd, int threads) {
  constexpr int64_t kFloats = (128 << 20) / sizeof(float);
  const int64_t share = kFloats / threads / kLineFloats * kLineFloats;
  const int64_t bytes = share * threads * int64_t{sizeof(float)};
  const std::shared_ptr<std::byte> memory = allocate_pages(bytes);
  auto* const floats = reinterpret_cast<float*>(memory.get());
  // Untouched pages would all be the one page of zeros.
  best_seconds(1, [&](int64_t index) { std::fill_n(floats + index * share, share, 0.0F); });
  const double seconds = best_seconds(3, [&](int64_t index) {
    float sum = 0;
    simd.arrays.reduce_rows(ir::Reduction::kSum, floats + index * share, 1, share, &sum);
  });
  return static_cast<double>(bytes) / seconds;
}

static Peak measure_peak() {
  const Simd& simd = *simd_for(chosen_isa());
  const int threads = ThreadPool::shared().size();
  return {.flops_per_second = measure_flops_per_second(simd, threads),
          .bytes_per_second = measure_bytes_per_second(simd, threads),
          .threads = threads};
}

Peak machine_peak() {
  static const Peak kPeak = measure_peak();
  return kPeak;
}

}  // namespace hr::cpu
