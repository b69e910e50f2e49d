// The arithmetic of quantised operators. Scales and zero points must already broadcast against the data,
// and a zero point may be left out.
#pragma once

#include "lower/lowering.h"

namespace hr::lower {

inline Value real(Builder& b, Value x) { return b.cast(x, DType::kFloat32); }

/// Gives float32.
Value dequantise(Builder& b, Value x, Value scale, Value zero);
/// Rounds the float32 `steps` to even, adds the zero point and saturates. NaN gets the least code.
Value round_to(Builder& b, Value steps, Value zero, DType to);
/// Gives uint8 data that spans `x` and 0, its scale and its zero point.
Values quantise_dynamically(Builder& b, Value x);
/// The exact sums of products of 8-bit integers. A zero point may be per row of `a` or per column of `w`.
Value integer_matmul(Builder& b, Value a, Value a_zero, Value w, Value w_zero);

/// A Conv, and a matrix product, computed on the 8-bit data behind two dequantised factors. No value if
/// they are not such.
Value convolve_codes(Builder& b, const NodeContext& node);
Value multiply_codes(Builder& b, Value a, Value w, bool is_transposed);

}  // namespace hr::lower
