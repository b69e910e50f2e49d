// Casts between strings and numbers.
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

/// Throws InputError if a string is no number.
Tensor parse_numbers(const Tensor& ids, DType to, const StringTable& strings);
/// Runs Cast or CastLike, where one side is a string.
Data cast_with_strings(HostCall& call);

}  // namespace hr::lower
