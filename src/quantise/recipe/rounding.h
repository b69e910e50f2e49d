// Rounding the weights of a few outputs at a time.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "quantise/recipe/feedback.h"

namespace hr::quantise {

/// Outputs are independent, so the loops over these become vector instructions.
inline constexpr int64_t kLanes = 32;
using Lanes = std::array<float, kLanes>;
/// A row for each weight of an output: the depth of the first tap, then that of the next.
using Strip = std::vector<Lanes>;

/// A weight is a whole number of steps, from `lowest` to `highest`, times its scale.
struct Grid {
  struct Block {
    Lanes scale;
    Lanes lowest;
    Lanes highest;
  };

  int64_t block_rows = 0;
  std::vector<Block> blocks;
  /// The steps of rows 2i and 2i + 1 must add up to 128 at most, and to -128 at least.
  bool limits_pairs = false;

  const Block& at(int64_t row) const { return blocks[row / block_rows]; }
};

/// From -highest to highest. No scale is below `least_scale`.
Grid symmetric_grid(const Strip& weights, int64_t block_rows, float highest, const Lanes& least_scale);
/// One block of 8 bits, with `limits_pairs`.
Grid paired_grid(const Strip& weights, const Lanes& least_scale);
/// 16 steps, whose scale and zero point leave the least error. `importance` is for each row, or empty.
Grid fitted_four_bit_grid(const Strip& weights, int64_t block_rows, const Floats& importance);

/// The steps. Without feedback, each is the nearest. With it, each tap is treated alone.
Strip round_to_grid(const Strip& weights, const Grid& grid, const Feedback* feedback);

}  // namespace hr::quantise
