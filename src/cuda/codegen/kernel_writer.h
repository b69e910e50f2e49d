// Writing a kernel's entry, which calls one of the templates in kernels/.
#pragma once

#include <algorithm>
#include <bit>
#include <string_view>
#include <vector>

#include "cuda/codegen/code.h"
#include "cuda/codegen/node_work.h"

namespace hr::cuda {

/// The files of kernels/, which the build turns into strings. Every kernel gets the first two.
namespace text {
extern const char* const common;
extern const char* const elements;
extern const char* const movement;
extern const char* const reductions;
extern const char* const rows;
extern const char* const windows;
extern const char* const winograd;
extern const char* const attention;
extern const char* const training;
}  // namespace text

/// About what the largest GPUs run at once.
inline constexpr int64_t kEnoughThreads = 1 << 17;

/// Collects a kernel's arguments. Each method adds one, and returns the expression that reads it. So the
/// source is the same for all values, and a new shape compiles nothing.
class KernelWriter {
 public:
  KernelWriter(const Request& request, std::string_view name, std::vector<const char*> headers = {});

  // Pointers. An empty `type` stands for the tensor's own.
  Code pointer(Location location, std::string_view type);
  Code input(size_t index, std::string_view type = "");
  Code result(std::string_view type = "");
  Code error_reporter();

  // An int, a float, and the Divisor, Ints and Sizes of kernels/common.cuh.
  Code number(int64_t value);
  Code real(float value);
  Code divisor(int64_t value);
  Code ints(const Shape& values);
  Code sizes(const Shape& shape);
  /// An Axis of kernels/windows.cuh for each axis of a window over the first operand.
  Code axes(const ir::Window& window);

  // These two finish the kernel.

  /// Runs `body` in one thread for each `index` below `count`.
  KernelLaunch for_each(int64_t count, const Code& body);
  KernelLaunch in_blocks(int64_t blocks, const Code& body);

 private:
  const Request& request_;
  KernelLaunch launch_;
};

/// The exponent of the least power of two that reaches `count`.
inline int ceil_log2(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1)));
}

/// How many elements along an axis of this size move in one access.
inline int64_t lanes_for(int64_t size) { return size % 4 == 0 ? 4 : 1; }

/// The function of kernels/elements.cuh for an element-wise operation.
inline Code function_of(ir::Op op) { return join("op_", name_of(op)); }
Code clamped(KernelWriter& writer, const Code& value, const ir::Bounds& bounds);

}  // namespace hr::cuda
