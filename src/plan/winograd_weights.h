#pragma once

#include <array>

#include "headrace/tensor.h"

namespace hr {

/// [(tile + 2)^2, 9]: from the taps of a 3x3 filter to its points in Winograd's method. `tile` is 2 or 4.
Tensor winograd_weight_matrix(int64_t tile);

struct WinogradTerm {
  int64_t tap, point;
  float factor;
};
/// The way back, along one axis: each tap is the sum of its terms.
std::array<WinogradTerm, 4> winograd_inverse(int64_t tile);

/// Every result of a tile has a rounding error in proportion to the whole tile's input. So a tile is summed
/// directly if the sum of its squares is not finite, or is more than this many times that of one window.
inline constexpr float kMaxUnevenTile = 4096;

}  // namespace hr
