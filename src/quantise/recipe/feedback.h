// Inputs are correlated, so the weights that are rounded later can make up for the errors of earlier ones.
// This is the method of GPTQ, in the form that needs one LDL factorisation and no inverse.
#pragma once

#include <cstdint>
#include <vector>

#include "quantise/data/moments.h"

namespace hr::quantise {

struct Feedback {
  struct Block {
    /// Its channels in the order of rounding: the strongest first, while most others can still help.
    std::vector<int64_t> order;
    /// A square matrix. Row k has the share that channel `order[k]` takes of each earlier one's error.
    Floats shares;
  };

  std::vector<Block> blocks;
  /// For each channel, the variance that later ones cannot make up for.
  Floats importance;
};

/// With `ignores_means`, a constant error costs nothing, because the bias will take it.
Feedback feedback_from(const Moments& moments, bool ignores_means);

}  // namespace hr::quantise
