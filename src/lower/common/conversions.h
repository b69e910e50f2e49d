// Conversions between element types, which quantised operators use too.
#pragma once

#include "lower/node_context.h"

namespace hr::lower {

/// ONNX's Cast. A cast to a float of 8 bits or fewer follows the node's `saturate` and `round_mode`.
Value cast_saturating(Builder& b, const NodeContext& node, Value x, DType to);

}  // namespace hr::lower
