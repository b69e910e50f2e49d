#include "plan/winograd_weights.h"

#include <array>
#include <numbers>

namespace hr {

// With the roots of 2 and 1/2, the error is half of that with the usual 1 and 2. The last point is infinity.
Tensor winograd_weight_matrix(int64_t tile) {
  using std::numbers::sqrt2;
  const std::vector<double> points = tile == 2 ? std::vector<double>{0, 1, -1}
                                               : std::vector<double>{0, 1 / sqrt2, -1 / sqrt2, sqrt2, -sqrt2};
  std::vector<std::array<double, 3>> line;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) divisor *= other == point ? 1 : point - other;
    line.push_back({1 / divisor, point / divisor, point * point / divisor});
  }
  line.push_back({0, 0, 1});
  std::vector<float> square;
  for (size_t i = 0; i < line.size() * line.size(); ++i) {
    for (size_t tap = 0; tap < 9; ++tap)
      square.push_back(static_cast<float>(line[i / line.size()][tap / 3] * line[i % line.size()][tap % 3]));
  }
  return Tensor::of(square, {std::ssize(square) / 9, 9});
}

std::array<WinogradTerm, 4> winograd_inverse(int64_t tile) {
  const float first = tile == 2 ? -1 : 1;
  const float middle = tile == 2 ? 1 : -1.5F / std::numbers::sqrt2_v<float>;
  return {{{0, 0, first}, {1, 1, middle}, {1, 2, -middle}, {2, tile + 1, 1}}};
}

}  // namespace hr
