// How large constants are, for rewrites that move a factor and must not make anything overflow.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace hr::ir {

/// Rounded to float32. Infinite if the tensor holds a NaN.
double largest_magnitude(const Tensor& tensor);

/// No element of `value` is larger in magnitude. Infinite if it may hold a NaN, and nothing if it is not
/// known.
std::optional<double> magnitude_bound(const Builder& b, Value value);

/// Whether a factor of this magnitude may move to the other side of a sum. It then changes only the
/// rounding, unless the sum is near the end of float32's range.
bool is_moderate(double factor);

/// Whether weights may hold a NaN or a huge value, which a transform of them would spread to other taps.
bool may_hold_outlier(const Builder& b, Value weights);

}  // namespace hr::ir
