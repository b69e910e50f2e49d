// Joining tensors for a batch or a window, and taking them apart again.
#pragma once

#include <span>

#include "headrace/tensor.h"

namespace hr::flow {

/// Joins tensors of one type and rank along `axis`. Other axes are padded at their ends to the largest.
Tensor join_along(std::span<const Tensor> parts, int64_t axis, double pad = 0);

/// The corner of `tensor` that starts at `first` on axis 0 and has `shape`. It shares the memory if it can.
Tensor cut_out(const Tensor& tensor, int64_t first, const Shape& shape);

}  // namespace hr::flow
