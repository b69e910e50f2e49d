// Random numbers that are a step of other operators.
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

/// Uniform in [0, 1) or standard normal, as float64, by the node's `seed`.
Value draw(Builder& b, const NodeContext& node, const Shape& shape, bool normal);

}  // namespace hr::lower
