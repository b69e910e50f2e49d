// A family of kernels: which nodes it serves, how it cuts them up, and how it runs the pieces.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <type_traits>

#include "base/denormals.h"
#include "cpu/simd.h"
#include "plan/backend.h"

namespace hr::cpu {

struct Request {
  const ir::Program& program;
  const ir::Node& node;
  const Simd& simd;
  int threads;

  const ir::Type& input(size_t index) const { return program[node.inputs[index]].type; }
  bool is_f32(ir::Op op) const { return node.op == op && node.type.dtype == DType::kFloat32; }
};

/// A launch, with what kernels need of it.
struct Job : Launch {
  const Simd& simd;
  const Kernel& kernel;
  Denormals::Treatment denormals;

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

  /// Calls `task(index, scratch)` for each index below `count`. A long task calls `poll_after`.
  template <class Task>
  void for_each(int64_t count, const Task& task) const {
    threads.pool.for_each_until_interrupted(count, threads.count, [&](int64_t index, int seat) {
      const Denormals mode(denormals);
      task(index, scratch + seat * kernel.scratch_bytes);
    });
  }

  /// The same, for tasks that gain from following their neighbour. Workers take indexes from the back, so
  /// the second half is turned round, and both sides go forward.
  template <class Task>
  void for_each_forward(int64_t count, const Task& task) const {
    const int64_t half = threads.count > 1 ? count / 2 : count;
    for_each(count, [&](int64_t index, std::byte* memory) {
      task(index < half ? index : half + count - 1 - index, memory);
    });
  }

  /// For tasks that leave something in their scratch for the next. Its first word says what, or is -1.
  static int64_t& held_in(std::byte* memory) { return *reinterpret_cast<int64_t*>(memory); }
  void clear_held() const {
    for (int seat = 0; seat < threads.count; ++seat) held_in(scratch + seat * kernel.scratch_bytes) = -1;
  }

  /// Cuts `count` items into ranges that are worth a thread's while, and calls `task(begin, end, scratch)`
  /// for each. `cost` is an item's work, in floats copied.
  template <class Task>
  void for_ranges(int64_t count, int64_t cost, const Task& task) const {
    // The upper bound is for interruptions, which come between ranges.
    constexpr int64_t kSmallestShare = 8 << 10, kLargestShare = 16 << 20;
    const auto items_in = [&](int64_t share) { return ceil_div(share, std::max<int64_t>(cost, 1)); };
    const int64_t wanted = threads.count == 1 ? 1 : int64_t{4} * threads.count;
    const int64_t ranges = std::max(
        {std::min(wanted, count / items_in(kSmallestShare)), count / items_in(kLargestShare), int64_t{1}});
    const auto start_of = [&](int64_t i) { return count / ranges * i + std::min(i, count % ranges); };
    for_each(ranges, [&](int64_t i, std::byte* memory) { task(start_of(i), start_of(i + 1), memory); });
  }
};

struct Family {
  std::string_view name;
  /// Nothing if the node is not for this family. It is asked only about nodes with a non-empty result.
  std::optional<Kernel> (*compile)(const Request& request);
  void (*launch)(const Job& job);
};

template <class Params>
Kernel kernel_with(const Params& params, int64_t scratch_bytes = 0, uint32_t may_overwrite = 0) {
  static_assert(std::is_trivially_copyable_v<Params> && alignof(Params) <= alignof(std::max_align_t));
  Kernel kernel = {0, std::vector<std::byte>(sizeof(Params)), round_up(scratch_bytes, kAlignment),
                   may_overwrite};
  std::memcpy(kernel.params.data(), &params, sizeof(Params));
  return kernel;
}

extern const Family kWinograd, kAttention, kProduct, kDepthwise, kPool, kFormula, kSoftmax, kLayerNorm,
    kReduce, kCopy, kPack, kPad, kConcat, kGather, kTyped, kGatherElements, kGatherNd, kArgMax, kResample,
    kRoiAlign, kRecurrent, kBottleneck, kRequantise, kLookup, kWeightGradient, kDepthwiseGradient,
    kColumnSums, kSpread, kNoise, kUpdate, kAddRows;

}  // namespace hr::cpu
