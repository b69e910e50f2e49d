// Writing a kernel's entry. The work itself is in kernels/.
#pragma once

#include "base/text.h"
#include "cuda/recipe.h"

namespace hr::cuda {

/// The files of kernels/, which the build turns into strings.
namespace text {
extern const char *const common,
    *const elements, *const movement, *const reductions, *const rows, *const windows, *const winograd,
                                                                                          *const attention;
}

using Code = std::string;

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

/// How many elements along an axis of this size move in one access.
inline int64_t lanes_for(int64_t size) { return size % 4 == 0 ? 4 : 1; }

/// `value` with a clamp, and with a unary operation unless that is kCast.
Code activated(KernelWriter& writer, Code value, const ir::Bounds& bounds, ir::Op activation = ir::Op::kCast);

}  // namespace hr::cuda
