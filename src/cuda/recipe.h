// What the GPU does for one node: kernels and library calls, in order.
#pragma once

#include <optional>

#include "cuda/driver.h"
#include "ir/program.h"

namespace hr::cuda {

/// Kernels count in int, with room for the threads past the end.
inline constexpr int64_t kMostElements = (int64_t{1} << 31) - (1 << 24);

/// Memory that a node's work uses.
struct Location {
  enum Kind : uint8_t { kNone, kOperand, kResult, kScratch, kFault };
  Kind kind = kNone;
  /// The operand's index, or an offset into the scratch.
  int64_t at = 0;
};

/// What a kernel leaves for the host when it meets bad data.
struct Fault {
  /// 0 if there was none.
  int32_t marker;
  /// A size below 0 means a division by zero.
  int64_t index, size;

  static int32_t marker_of(int32_t origin) { return origin + 2; }
  int32_t origin() const { return marker - 2; }
};

struct KernelLaunch {
  static constexpr uint32_t kThreads = 256;
  /// The entry's name. It also decides `headers`.
  std::string name;
  /// The texts from kernels/ that `entry` needs.
  std::vector<const char*> headers;
  std::string entry;
  uint32_t blocks = 0;
  std::vector<Location> pointers;
  std::vector<int32_t> numbers;

  std::string source() const;
};

struct LibraryCall {
  Problem problem;
  Location a, b, bias, residual, result;
};

struct Recipe {
  /// For people.
  std::string_view name;
  std::vector<std::variant<KernelLaunch, LibraryCall>> actions;
  int64_t scratch_bytes = 0;
  /// As in Kernel.
  uint32_t may_overwrite = 0;
};

struct Request {
  const ir::Program& program;
  const ir::Node& node;
  /// Whether the model's precision lets convolutions round their factors.
  bool may_round = false;

  const ir::Type& input(size_t index) const { return program[node.inputs[index]].type; }
};

/// Why the GPU cannot run the node. Empty if it can.
std::string_view objection_to(const Request& request);
Recipe recipe_for(const Request& request);
/// A plain kernel that does the same, for when the library will not.
KernelLaunch stand_in_for(const Request& request, const LibraryCall& call);

Recipe elementwise(const Request& request);
/// Broadcasts, transposes and slices.
Recipe strided_copy(const Request& request);
Recipe pad(const Request& request);
Recipe concat(const Request& request);
Recipe gather(const Request& request);
Recipe scatter(const Request& request);
/// Every thread of a scatter goes through this many, so that updates keep their order.
int64_t indices_per_line(const Request& scatter);
Recipe resample(const Request& request);
/// Reductions and kArgMax.
Recipe reduce(const Request& request);
Recipe cumulate(const Request& request);
/// Softmax and layer norm.
Recipe over_rows(const Request& request);
Recipe pool(const Request& request);
Recipe matmul(const Request& request);
Recipe convolution(const Request& request);
Recipe attention(const Request& request);

Recipe column_sums(const Request& request);
Recipe weight_gradient(const Request& request);
/// kMaxPoolIndices and kWindowGradient.
Recipe window_gradient(const Request& request);
Recipe noise(const Request& request);
Recipe update(const Request& request);

/// With a second axis, if it has only one.
Convolution convolution_for(const Shape& x, const Shape& weights, const Shape& result,
                            const ir::Window& window, bool may_round);
KernelLaunch plain_weight_gradient(const Request& request, const LibraryCall& call);

}  // namespace hr::cuda
