// Reading the broadcast operands of element-wise kernels, a block at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/element.h"
#include "cpu/kernels/strided_layout.h"
#include "cpu/simd/simd.h"
#include "ir/reference.h"

namespace hr::cpu {

/// The elements that an element-wise kernel works on at once.
inline constexpr int64_t kElementwiseBlock = 512;

/// Reads an operand at each position of the result.
class BroadcastReader {
 public:
  BroadcastReader() = default;
  BroadcastReader(const Shape& operand, const Shape& result)
      : layout_(result, broadcast_strides(operand, result)),
        period_(layout_.strides[0] == 0 ? layout_.size() / layout_.sizes[0] : layout_.size()) {}

  /// The values repeat after this many positions.
  int64_t period() const { return period_; }

  /// `count` values from `position` on, as `T`. They are read in place if they can be, and else put in
  /// `buffer`.
  template <class T>
  const T* read(const Simd& simd, const ir::Operand& input, int64_t position, int64_t count,
                T* buffer) const {
    const DType dtype = input.type->dtype;
    const int64_t distinct = std::min(count, period_);
    int64_t filled = 0;
    while (filled < distinct) {
      const int64_t at = position + filled;
      const int64_t run = std::min(distinct - filled, layout_.run() - at % layout_.run());
      const void* source = static_cast<const std::byte*>(input.data) + layout_.offset_of(at) * size_of(dtype);
      T* const target = buffer + filled;
      if (layout_.run_stride() == 0) {
        convert(dtype, source, dtype_of<T>(), target, 1);
        const T value = *target;
        std::fill_n(target, run, value);
      } else if (dtype != dtype_of<T>()) {
        convert_run(simd, dtype, source, run, target);
      } else if (run == count) {
        return static_cast<const T*>(source);
      } else {
        std::memcpy(target, source, run * sizeof(T));
      }
      filled += run;
    }
    // The rest repeats the first period.
    for (; filled < count; filled *= 2)
      std::memcpy(buffer + filled, buffer, std::min(filled, count - filled) * sizeof(T));
    return buffer;
  }

 private:
  template <class T>
  static void convert_run(const Simd& simd, DType from, const void* source, int64_t count, T* target) {
    if constexpr (std::is_same_v<T, float>) {
      if (simd.arrays.to_floats(from, source, count, target)) return;
    }
    convert(from, source, dtype_of<T>(), target, count);
  }

  StridedLayout layout_;
  int64_t period_ = 1;
};

}  // namespace hr::cpu
