// Reading the broadcast operands of element-wise kernels, a block at a time.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "cpu/simd.h"
#include "cpu/walk.h"
#include "ir/reference.h"

namespace hr::cpu {

inline constexpr int64_t kBlock = 512;

/// How to read an operand at each position of the result.
struct Access {
  Access() = default;
  Access(const Shape& operand, const Shape& result)
      : walk(result, broadcast_strides(operand, result)),
        period(walk.strides[0] == 0 ? walk.size() / walk.sizes[0] : walk.size()) {}

  /// `count` values from `position` on, as `T`: in place if they lie in a row, and else in `buffer`.
  template <class T>
  const T* read(const Simd& simd, const ir::Operand& input, int64_t position, int64_t count,
                T* buffer) const {
    const DType dtype = input.type->dtype;
    int64_t filled = 0;
    for (const int64_t distinct = std::min(count, period); filled < distinct;) {
      const int64_t run = std::min(distinct - filled, walk.run() - (position + filled) % walk.run());
      const void* source =
          static_cast<const std::byte*>(input.data) + walk.offset_of(position + filled) * size_of(dtype);
      if (walk.run_stride() == 0) {
        convert(dtype, source, dtype_of<T>(), buffer + filled, 1);
        std::fill_n(buffer + filled, run, T{buffer[filled]});
      } else if (dtype != dtype_of<T>()) {
        if (!std::is_same_v<T, float> ||
            !simd.widen(dtype, source, run, reinterpret_cast<float*>(buffer + filled)))
          convert(dtype, source, dtype_of<T>(), buffer + filled, run);
      } else if (run == count) {
        return static_cast<const T*>(source);
      } else {
        std::memcpy(buffer + filled, source, run * sizeof(T));
      }
      filled += run;
    }
    for (; filled < count; filled *= 2)
      std::memcpy(buffer + filled, buffer, std::min(filled, count - filled) * sizeof(T));
    return buffer;
  }

  Walk walk;
  /// The values repeat after this many positions.
  int64_t period = 1;
};

}  // namespace hr::cpu
