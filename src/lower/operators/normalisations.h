// Normalisations that are a step of other operators.
#pragma once

#include "lower/node_context.h"

namespace hr::lower {

/// To zero mean and unit variance over the axes from `axis` on.
Value standardise(Builder& b, Value x, int64_t axis, double epsilon);
/// To a root mean square of 1 over the same axes.
Value normalise_rms(Builder& b, Value x, int64_t axis, double epsilon);
/// What that multiplies by, in at least float32. The axes keep size 1.
Value inverse_rms(Builder& b, Value x, int64_t axis, double epsilon);

}  // namespace hr::lower
