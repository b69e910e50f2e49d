// What the lowerings of quantised operators share.
#pragma once

#include "lower/node_context.h"

namespace hr::lower {

struct DynamicallyQuantised {
  Value values, scale, zero_point;
};

/// ONNX's DynamicQuantizeLinear: uint8, with a range that just holds `x` and 0.
DynamicallyQuantised quantise_dynamically(Builder& b, Value x);

}  // namespace hr::lower
