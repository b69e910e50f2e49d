// Conversions between element types, which quantised operators use too.
#pragma once

#include <cstdint>

#include "lower/node_context.h"

namespace hr::lower {

/// ONNX's Cast. A cast to a float of 8 bits or fewer follows the node's `saturate` and `round_mode`.
Value cast_saturating(Builder& b, const NodeContext& node, Value x, DType to);
/// The `bits`-bit fields of each byte, lowest first, as float32. The last axis grows by 8 / `bits`.
Value unpack_fields(Builder& b, Value bytes, int64_t bits);

}  // namespace hr::lower
