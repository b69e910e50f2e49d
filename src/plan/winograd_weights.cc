#include "plan/winograd_weights.h"

#include <array>
#include <numbers>
#include <vector>

namespace hr {

// With the roots of 2 and 1/2, the error is half of that with the usual 1 and 2. The last point is infinity.
Tensor winograd_weight_matrix(int64_t tile) {
  using std::numbers::sqrt2;
  const std::vector<double> points = tile == 2 ? std::vector<double>{0, 1, -1}
                                               : std::vector<double>{0, 1 / sqrt2, -1 / sqrt2, sqrt2, -sqrt2};
  // Along one axis: a row for each point, and a column for each tap.
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) divisor *= other == point ? 1 : point - other;
    rows.push_back({1 / divisor, point / divisor, point * point / divisor});
  }
  rows.push_back({0, 0, 1});

  // For both axes: the Kronecker product of that with itself.
  std::vector<float> matrix;
  for (const std::array<double, 3>& vertical : rows) {
    for (const std::array<double, 3>& horizontal : rows) {
      for (size_t tap = 0; tap < 9; ++tap)
        matrix.push_back(static_cast<float>(vertical[tap / 3] * horizontal[tap % 3]));
    }
  }
  return Tensor::of(matrix, {std::ssize(matrix) / 9, 9});
}

std::array<WinogradTerm, 4> winograd_inverse(int64_t tile) {
  const float first = tile == 2 ? -1 : 1;
  const float middle = tile == 2 ? 1 : -1.5F / std::numbers::sqrt2_v<float>;
  return {{{0, 0, first}, {1, 1, middle}, {1, 2, -middle}, {2, tile + 1, 1}}};
}

}  // namespace hr
