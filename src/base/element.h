// Reading, writing and converting single elements of any type.
#pragma once

#include <cstdint>
#include <utility>

#include "base/dtype_traits.h"
#include "headrace/tensor.h"

namespace hr {

/// The least and the greatest finite value of a type of up to 32 bits.
std::pair<double, double> range_of(DType dtype);

// Scalar code computes in one of three wide types, which between them hold every element exactly:
// double, int64_t and uint64_t. Narrowing rounds floats to nearest even and wraps integers. A float
// becomes an integer by truncation, with NaN as 0. The memory need not be aligned.
template <class Wide>
using Load = Wide (*)(const void* data, int64_t index);
template <class Wide>
using Store = void (*)(void* data, int64_t index, Wide value);

template <class Wide>
Load<Wide> loader(DType dtype);
template <class Wide>
Store<Wide> storer(DType dtype);

/// Calls `function` with a zero of the wide type that holds `dtype`.
template <class Function>
decltype(auto) with_wide_type(DType dtype, Function&& function) {
  if (is_float(dtype)) return function(double{});
  if (dtype == DType::kUInt64) return function(uint64_t{});
  return function(int64_t{});
}

void convert(DType from, const void* source, DType to, void* target, int64_t count);
Tensor convert(const Tensor& tensor, DType to);
Tensor scalar_of(DType dtype, double value);

/// The index of the first element that converting to `to` would change, or -1.
int64_t first_inexact(const Tensor& tensor, DType to);

}  // namespace hr
