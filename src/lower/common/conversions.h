// Conversions between element types, which quantised operators use too.
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

/// Cast, with its attributes for the tiny floats.
Value cast_saturating(Builder& b, const NodeContext& node, Value x, DType to);
/// The `bits`-bit fields of each byte, lowest first, as float32. The last axis grows by 8 / `bits`.
Value unpack_fields(Builder& b, Value bytes, int64_t bits);

}  // namespace hr::lower
