// What the GPU does for one node: kernels and library calls, in order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cuda/driver.h"
#include "ir/program.h"

namespace hr::cuda {

/// Kernels count in int, with room for the threads past the end.
inline constexpr int64_t kMaxKernelElements = (int64_t{1} << 31) - (1 << 24);
inline constexpr int64_t kThreadsPerBlock = 256;

/// Memory that a node's work uses. It becomes an address when the plan runs.
struct Location {
  enum Kind : uint8_t { kNone, kOperand, kResult, kScratch, kError };
  Kind kind = kNone;
  /// The operand's index, or an offset into the scratch.
  int64_t at = 0;

  static Location operand(size_t index) { return {kOperand, static_cast<int64_t>(index)}; }
  static Location result() { return {kResult}; }
  static Location scratch(int64_t offset = 0) { return {kScratch, offset}; }
  /// The run's KernelError.
  static Location error() { return {kError}; }
};

/// What a kernel leaves for the host when it meets bad data. The kernels' ErrorReporter writes it.
struct KernelError {
  /// Names the node. It is 0 if there was no error.
  int32_t marker;
  /// The index that was out of range.
  int64_t index;
  /// The size of its axis. Below 0, it means a division by zero instead.
  int64_t size;

  // An origin may be -1.
  static int32_t marker_of(int32_t origin) { return origin + 2; }
  int32_t origin() const { return marker - 2; }
};

struct KernelLaunch {
  /// The entry's name. It also decides `headers`.
  std::string name;
  /// The texts from kernels/ that `entry` needs.
  std::vector<const char*> headers;
  /// The source of the `__global__` function.
  std::string entry;
  uint32_t blocks = 0;
  std::vector<Location> pointers;
  std::vector<int32_t> numbers;

  std::string source() const;
};

struct LibraryCall {
  Problem problem;
  Location a = {};
  Location b = {};
  Location bias = {};
  Location residual = {};
  Location result = {};
};

struct NodeWork {
  /// For people.
  std::string_view name;
  std::vector<std::variant<KernelLaunch, LibraryCall>> actions = {};
  int64_t scratch_bytes = 0;
  /// A bit for each operand whose memory the result may take, as in Kernel.
  uint32_t may_overwrite = 0;
};

/// A node for which code is wanted.
struct Request {
  const ir::Program& program;
  const ir::Node& node;
  /// Whether the model's precision lets convolutions round their factors.
  bool may_round = false;

  const ir::Type& input(size_t index) const { return program[node.inputs[index]].type; }
};

/// Why the GPU cannot run the node. Empty if it can.
std::string_view why_unsupported(const Request& request);
NodeWork work_for(const Request& request);
/// A plain kernel that does the same as `call`, for when the library has no algorithm for it.
KernelLaunch fallback_kernel(const Request& request, const LibraryCall& call);

}  // namespace hr::cuda
