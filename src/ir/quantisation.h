// What lowering, the passes and the reference evaluator agree on about quantised types.
#pragma once

#include <algorithm>

#include "base/element.h"
#include "ir/attributes.h"

namespace hr::ir {

constexpr bool is_byte_integer(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

/// Where kQuantise to `dtype` saturates. NaN becomes the least value.
inline Bounds saturation_bounds(DType dtype) {
  constexpr double kGreatestFloatInInt32 = 0x1p31 - 128;
  const auto [least, greatest] = range_of(dtype);
  return {.low = static_cast<float>(least),
          .high = static_cast<float>(std::min(greatest, kGreatestFloatInInt32)),
          .replaces_nan = true};
}

}  // namespace hr::ir
