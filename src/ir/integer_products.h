// Products of 8-bit quantised values, with exact sums. Lowering builds them for operators such as
// MatMulInteger, and `fuse_quantisation` for a float product of two kDequantise.
#pragma once

#include <cstdint>

#include "ir/builder.h"

namespace hr::ir {

/// It stands for `values` less the zero point, which may be left out.
struct IntegerFactor {
  Value values;
  Value zero_point = {};
};

/// NumPy's matmul. The zero point of `a` may be per row, and that of `w` per column. The sums are int32, or
/// float32 if a factor is float8.
Value integer_matmul(Builder& b, IntegerFactor a, IntegerFactor w);

/// The factors are laid out as for kConv, and the zero points broadcast against them. The sums are int32, or
/// whole numbers of float32 for depthwise convolutions that cannot read bytes.
Value integer_conv(Builder& b, IntegerFactor x, IntegerFactor w, Window window, int64_t groups);

}  // namespace hr::ir
