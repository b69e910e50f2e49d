// Writing a kernel's entry. The work itself is in kernels/.
#pragma once

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cuda/recipe.h"

namespace hr::cuda {

/// The files of kernels/, which the build turns into strings.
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

using Code = std::string;

inline constexpr int64_t kThreads = KernelLaunch::kThreads;
/// About what the largest GPUs run at once.
inline constexpr int64_t kEnoughThreads = 1 << 17;

/// Collects a kernel's arguments. Each method gives the expression that reads its value, so that the source
/// is the same for all values.
class KernelWriter {
 public:
  KernelWriter(const Request& request, std::string_view name,
               std::initializer_list<const char*> headers = {});

  Code pointer(Location location, std::string_view type);
  Code input(size_t index, std::string_view type = "");
  Code result(std::string_view type = "");
  Code reporter();

  Code number(int64_t value);
  Code real(float value);
  Code divisor(int64_t value);
  Code ints(const Shape& values);
  Code sizes(const Shape& shape);
  /// Those of a window over the first operand.
  Code axes(const ir::Window& window);

  /// Runs `body` once for each `index` below `count`.
  KernelLaunch for_each(int64_t count, const Code& body);
  KernelLaunch in_blocks(int64_t blocks, const Code& body);

 private:
  const Request& request_;
  KernelLaunch launch_;
};

std::string_view type_of(DType dtype);
/// The type in which elements of `dtype` are computed with.
std::string_view wide_type_of(DType dtype);
/// A type of 1, 2, 4, 8 or 16 bytes.
std::string_view word_of(size_t bytes);

/// `a, b, c`
template <class... Parts>
Code listed(const Parts&... parts) {
  Code code;
  ((code += code.empty() ? "" : ", ", append(code, parts)), ...);
  return code;
}
Code listed(const std::vector<Code>& parts);

/// A shape, and the strides at which several tensors are read over it.
struct Walk {
  Shape shape;
  std::vector<Strides> strides;

  /// Drops axes of size 1 and joins those that all tensors pass through evenly. One axis always stays.
  Walk simplified() const;
};

/// The least power of two that reaches `count`.
inline int shift_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1)));
}

/// How many elements along an axis of this size move in one access.
inline int64_t lanes_for(int64_t size) { return size % 4 == 0 ? 4 : 1; }

/// `value` with a clamp, and with a unary operation unless that is kCast.
Code activated(KernelWriter& writer, Code value, const ir::Bounds& bounds, ir::Op activation = ir::Op::kCast);

}  // namespace hr::cuda
