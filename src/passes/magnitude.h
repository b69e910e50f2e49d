// How large constants are, for rewrites that move a factor and must not make anything overflow.
#pragma once

#include "ir/builder.h"

namespace hr::ir {

/// No element of `value` is larger in magnitude. Infinite if it may hold a NaN, or if that is not known.
double magnitude_bound(const Builder& b, Value value);

/// Whether a factor of this magnitude may move to the other side of a sum. It then changes only the
/// rounding, unless the sum is near the end of float32's range.
bool is_moderate(double factor);

}  // namespace hr::ir
