// The reference evaluator's arithmetic on single values, which kernels use for their rare cases.
#pragma once

#include <cstdint>

#include "ir/attributes.h"
#include "ir/reference.h"

namespace hr::ir::reference {

/// One element-wise operation, other than kCast and kClamp, on values of a wide type.
template <class Wide>
Wide apply(Op op, Wide a, Wide b = {}, Wide c = {});
double clamp(double x, const Bounds& bounds);
/// One element of a kRequantise.
int32_t requantise_sum(int32_t sum, int32_t multiplier, int32_t shift, const Requantisation& attrs);

}  // namespace hr::ir::reference
