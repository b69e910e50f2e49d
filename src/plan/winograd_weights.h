#pragma once

#include "headrace/tensor.h"

namespace hr {

/// [(tile + 2)^2, 9]: from the taps of a 3x3 filter to its points in Winograd's method. `tile` is 2 or 4.
Tensor winograd_weight_matrix(int64_t tile);

}  // namespace hr
