#include "quantise/recipe/rounding.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace hr::quantise {
namespace {

// So that an output whose weights are all 0 has a usable scale too.
constexpr float kSmallestWeightScale = 1e-20F;
constexpr float kLargestPairSum = 128;

// To the nearest whole number, for magnitudes below 2^22. x86-64's first vector instructions have no
// rounding.
float nearest_whole(float value) {
  constexpr float kWithoutFraction = 0x1.8p23F;
  return (value + kWithoutFraction) - kWithoutFraction;
}

float nearest_step(float steps, float lowest, float highest) {
  return nearest_whole(std::min(std::max(steps, lowest), highest));
}

struct Extent {
  Lanes low = {};
  Lanes high = {};
};

// It includes 0.
Extent extent_of(std::span<const Lanes> rows) {
  Extent extent;
  for (const Lanes& row : rows) {
    for (int64_t i = 0; i < kLanes; ++i) {
      extent.low[i] = std::min(extent.low[i], row[i]);
      extent.high[i] = std::max(extent.high[i], row[i]);
    }
  }
  return extent;
}

std::span<const Lanes> block_at(const Strip& weights, int64_t first, int64_t block_rows) {
  return std::span(weights).subspan(first, std::min(block_rows, std::ssize(weights) - first));
}

// Rounds to each of a few widths, fits the scale to those steps by least squares, and keeps the best.
Grid::Block fit_four_bits(std::span<const Lanes> rows, std::span<const float> importance) {
  constexpr float kHighestCode = 15;
  const Extent extent = extent_of(rows);
  Grid::Block best = {};
  Lanes best_gain;
  best_gain.fill(-1);
  for (const float share_of_width : {1.0F, 1.05F, 0.96F, 0.92F, 0.88F, 0.84F, 0.78F, 0.7F}) {
    Lanes inverse;
    Lanes lowest;
    for (int64_t i = 0; i < kLanes; ++i) {
      inverse[i] = 1 / std::max(share_of_width * (extent.high[i] - extent.low[i]) / kHighestCode,
                                kSmallestWeightScale);
      const float middle = (extent.high[i] + extent.low[i]) / 2 * inverse[i];
      lowest[i] = nearest_step(middle - kHighestCode / 2, -kHighestCode, 0);
    }
    Lanes products = {};
    Lanes squares = {};
    for (size_t row = 0; row < rows.size(); ++row) {
      const float weight = importance.empty() ? 1 : importance[row];
      for (int64_t i = 0; i < kLanes; ++i) {
        const float step = nearest_step(rows[row][i] * inverse[i], lowest[i], lowest[i] + kHighestCode);
        products[i] += weight * step * rows[row][i];
        squares[i] += weight * step * step;
      }
    }
    for (int64_t i = 0; i < kLanes; ++i) {
      const float scale = squares[i] > 0 ? products[i] / squares[i] : 0;
      if (scale * products[i] <= best_gain[i]) continue;
      best_gain[i] = scale * products[i];
      best.scale[i] = std::max(scale, kSmallestWeightScale);
      best.lowest[i] = lowest[i];
      best.highest[i] = lowest[i] + kHighestCode;
    }
  }
  return best;
}

// Rounds one row. Its partner's steps are 0 until that is rounded.
void round_row(const Lanes& targets, const Grid& grid, int64_t row, Strip& steps) {
  const Grid::Block& block = grid.at(row);
  const bool has_partner = grid.limits_pairs && (row ^ 1) < std::ssize(steps);
  const Lanes partner = has_partner ? steps[row ^ 1] : Lanes();
  Lanes rounded;
  for (int64_t i = 0; i < kLanes; ++i) {
    const float lowest = std::max(block.lowest[i], -kLargestPairSum - partner[i]);
    const float highest = std::min(block.highest[i], kLargestPairSum - partner[i]);
    rounded[i] = nearest_step(targets[i] / block.scale[i], lowest, highest);
  }
  steps[row] = rounded;
}

void round_with_feedback(const Strip& weights, const Grid& grid, const Feedback::Block& block,
                         int64_t first_row, Strip& steps) {
  const int64_t width = std::ssize(block.order);
  Strip errors(width);
  for (int64_t k = 0; k < width; ++k) {
    const int64_t row = first_row + block.order[k];
    const float* shares = &block.shares[k * width];
    Lanes targets = weights[row];
    for (int64_t j = 0; j < k; ++j) {
#pragma GCC unroll 32
      for (int64_t i = 0; i < kLanes; ++i) targets[i] += shares[j] * errors[j][i];
    }
    round_row(Lanes(targets), grid, row, steps);
    const Lanes& scale = grid.at(row).scale;
    for (int64_t i = 0; i < kLanes; ++i) errors[k][i] = weights[row][i] - steps[row][i] * scale[i];
  }
}

}  // namespace

Grid symmetric_grid(const Strip& weights, int64_t block_rows, float highest, const Lanes& least_scale) {
  Grid grid = {.block_rows = block_rows};
  for (int64_t first = 0; first < std::ssize(weights); first += block_rows) {
    const Extent extent = extent_of(block_at(weights, first, block_rows));
    Grid::Block& block = grid.blocks.emplace_back();
    for (int64_t i = 0; i < kLanes; ++i)
      block.scale[i] = std::max(
          {extent.high[i] / highest, -extent.low[i] / highest, least_scale[i], kSmallestWeightScale});
    block.lowest.fill(-highest);
    block.highest.fill(highest);
  }
  return grid;
}

Grid paired_grid(const Strip& weights, const Lanes& least_scale) {
  Lanes least = least_scale;
  for (size_t row = 0; row + 1 < weights.size(); row += 2) {
    for (int64_t i = 0; i < kLanes; ++i)
      least[i] = std::max(least[i], std::abs(weights[row][i] + weights[row + 1][i]) / kLargestPairSum);
  }
  Grid grid = symmetric_grid(weights, std::ssize(weights), INT8_MAX, least);
  grid.limits_pairs = true;
  return grid;
}

Grid fitted_four_bit_grid(const Strip& weights, int64_t block_rows, const Floats& importance) {
  Grid grid = {.block_rows = block_rows};
  for (int64_t first = 0; first < std::ssize(weights); first += block_rows) {
    const std::span<const float> of_block = std::span(importance).subspan(importance.empty() ? 0 : first);
    grid.blocks.push_back(fit_four_bits(block_at(weights, first, block_rows), of_block));
  }
  return grid;
}

Strip round_to_grid(const Strip& weights, const Grid& grid, const Feedback* feedback) {
  Strip steps(weights.size());
  if (feedback == nullptr) {
    for (int64_t row = 0; row < std::ssize(weights); ++row) round_row(weights[row], grid, row, steps);
    return steps;
  }
  const int64_t depth = std::ssize(feedback->importance);
  for (int64_t first_row = 0; first_row < std::ssize(weights); first_row += depth) {
    for (const Feedback::Block& block : feedback->blocks)
      round_with_feedback(weights, grid, block, first_row, steps);
  }
  return steps;
}

}  // namespace hr::quantise
