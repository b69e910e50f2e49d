#include "cpu/peak.h"

#include <algorithm>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "cpu/isa.h"
#include "cpu/simd.h"

namespace hr::cpu {

// The best of a few rounds, in each of which every thread does `amount`.
template <class Work>
static double rate_of(int rounds, double amount, const Work& work) {
  ThreadPool& pool = ThreadPool::shared();
  const ThreadPool::Caller caller(pool);
  trace::Time best = INT64_MAX;
  for (int round = 0; round < rounds; ++round) {
    const trace::Time start = trace::now();
    pool.for_each(pool.size(), pool.size(), [&](int64_t thread, int) { work(thread); });
    best = std::min(best, trace::now() - start);
  }
  return amount * pool.size() * 1e9 / static_cast<double>(best);
}

static Peak measure() {
  const Simd& simd = *simd_for(chosen_isa());
  const int threads = ThreadPool::shared().size();
  constexpr int64_t kRounds = 400'000;
  std::vector<float> sums(threads);
  const double flops = rate_of(25, kRounds * static_cast<double>(simd.spin(1)),
                               [&](int64_t thread) { sums[thread] = simd.spin(kRounds); });

  const int64_t share = (int64_t{128} << 20) / threads / 64 * 16;
  const std::shared_ptr<std::byte> memory = allocate_pages(share * threads * sizeof(float));
  auto* const block = reinterpret_cast<float*>(memory.get());
  rate_of(1, 0, [&](int64_t thread) { std::fill_n(block + thread * share, share, 0.0F); });
  const double bytes = rate_of(3, static_cast<double>(share * sizeof(float)), [&](int64_t thread) {
    simd.reduce_rows(ir::Reduction::kSum, block + thread * share, 1, share, &sums[thread]);
  });
  return {flops, bytes, threads};
}

Peak machine_peak() {
  static const Peak kPeak = measure();
  return kPeak;
}

}  // namespace hr::cpu
