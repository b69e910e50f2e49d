// A family of kernels: which nodes it serves, how it cuts them into tasks, and how it runs those.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/denormals.h"
#include "base/memory.h"
#include "base/shape.h"
#include "cpu/simd/simd.h"
#include "plan/backend.h"

namespace hr::cpu {

inline constexpr int64_t kFloatBytes = sizeof(float);
inline constexpr int64_t kPointerBytes = sizeof(void*);
/// With fewer rows than this for each thread, threads share a product by its columns.
inline constexpr int64_t kMinRowsPerThread = 48;

/// A node that needs a kernel.
struct KernelRequest {
  const ir::Program& program;
  const ir::Node& node;
  const Simd& simd;
  int threads;

  const ir::Type& input(size_t index) const { return program[node.inputs[index]].type; }
  bool is_f32(ir::Op op) const { return node.op == op && node.type.dtype == DType::kFloat32; }
};

/// One run of a kernel.
struct KernelJob : Launch {
  const Simd& simd;
  const Kernel& kernel;
  Denormals::Treatment denormals;
  /// If it is set, each loop lists its number of tasks here instead of running them.
  std::vector<int64_t>* task_counts = nullptr;

  template <class Params>
  const Params& params() const {
    return *reinterpret_cast<const Params*>(kernel.params.data());
  }
  template <class T = float>
  const T* in(size_t index) const {
    return static_cast<const T*>(inputs[index].data);
  }
  template <class T = float>
  T* out() const {
    return static_cast<T*>(output);
  }
  std::byte* scratch_of(int64_t thread) const { return scratch + thread * kernel.scratch_bytes; }

  /// Calls `task(index, scratch)` for each index below `count`. A thread mostly takes neighbouring indexes,
  /// in order. A long task calls `poll_after`.
  template <class Task>
  void for_each(int64_t count, const Task& task) const {
    if (task_counts != nullptr) return task_counts->push_back(count);
    threads.pool.for_each_until_interrupted(count, threads.count, [&](int64_t index, int thread) {
      const Denormals mode(denormals);
      task(index, scratch_of(thread));
    });
  }

  /// Cuts `count` items into ranges that are worth a thread's while, and calls `task(begin, end, scratch)`
  /// for each. `cost` is an item's work, in floats copied.
  template <class Task>
  void for_ranges(int64_t count, int64_t cost, const Task& task) const {
    const int64_t ranges = count_ranges(count, cost);
    const auto start_of = [&](int64_t i) { return count / ranges * i + count % ranges * i / ranges; };
    for_each(ranges, [&](int64_t i, std::byte* memory) { task(start_of(i), start_of(i + 1), memory); });
  }

  /// For a kernel that changes a part of this operand. It is copied, unless the result already has its
  /// memory.
  void start_from(size_t operand) const {
    if (inputs[operand].data == output) return;
    for_ranges(node.type.bytes(), 1, [&](int64_t begin, int64_t end, std::byte*) {
      std::memcpy(out<std::byte>() + begin, in<std::byte>(operand) + begin, end - begin);
    });
  }

 private:
  int64_t count_ranges(int64_t count, int64_t cost) const {
    constexpr int64_t kMinRangeCost = 8 << 10;
    // Interruptions come between ranges.
    constexpr int64_t kMaxRangeCost = 16 << 20;
    const auto ranges_that_cost = [&](int64_t work) {
      return count / ceil_div(work, std::max<int64_t>(cost, 1));
    };
    const int64_t wanted = threads.count == 1 ? 1 : int64_t{4} * threads.count;
    int64_t worthwhile = std::min(wanted, ranges_that_cost(kMinRangeCost));
    // Each thread gets the same number.
    if (worthwhile > threads.count) worthwhile -= worthwhile % threads.count;
    return std::max({worthwhile, ranges_that_cost(kMaxRangeCost), int64_t{1}});
  }
};

/// A task may leave data in its thread's scratch for the next task, such as a table of rows. The scratch then
/// starts with a key that says which data it holds.
struct ScratchKey {
  /// What the key takes of the scratch.
  static constexpr int64_t kBytes = kAlignment;

  /// Call this before the tasks start.
  static void clear_all(const KernelJob& job) {
    for (int thread = 0; thread < job.threads.count; ++thread) set(job.scratch_of(thread), -1);
  }
  static int64_t get(const std::byte* scratch) { return *reinterpret_cast<const int64_t*>(scratch); }
  static void set(std::byte* scratch, int64_t key) { *reinterpret_cast<int64_t*>(scratch) = key; }
};

struct Family {
  /// Profiles show it.
  std::string_view name;
  /// Nothing if the node is not for this family. It is asked only about nodes with a non-empty result.
  std::optional<Kernel> (*compile)(const KernelRequest& request);
  void (*launch)(const KernelJob& job);
};

template <class Params>
Kernel kernel_with(const Params& params, int64_t scratch_bytes = 0, uint32_t may_overwrite = 0) {
  static_assert(std::is_trivially_copyable_v<Params> && alignof(Params) <= alignof(std::max_align_t));
  Kernel kernel = {.params = std::vector<std::byte>(sizeof(Params)),
                   .scratch_bytes = round_up(scratch_bytes, kAlignment),
                   .may_overwrite = may_overwrite};
  std::memcpy(kernel.params.data(), &params, sizeof(Params));
  return kernel;
}

/// A kernel without parameters or scratch, if the family serves the node.
inline std::optional<Kernel> plain_kernel_if(bool serves) {
  return serves ? std::optional(Kernel()) : std::nullopt;
}

extern const Family kProduct, kWinograd, kDepthwiseBlocks, kDepthwise, kGrouped, kBottleneck;
extern const Family kAttention, kCachedAttention, kRecurrent;
extern const Family kBlockProduct, kBlockGather, kPackBlocks;
extern const Family kToBytes, kFormula, kTyped, kRequantise, kLookup;
extern const Family kPool, kSoftmax, kLayerNorm, kReduce, kArgMax, kResample, kRoiAlign;
extern const Family kTreeMasks, kTreeWalk, kDistances;
extern const Family kCopy, kPack, kPackSeveral, kPad, kConcat, kInsert, kGather, kGatherElements, kGatherNd;
extern const Family kWeightGradient, kDepthwiseGradient, kWindowGradient, kColumnSums, kNoise, kUpdate,
    kAddRows;

}  // namespace hr::cpu
