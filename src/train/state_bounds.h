// Updates write in place, so one that fails halfway cannot be taken back without a copy of all the state.
// These bounds prove beforehand that an ordinary update cannot overflow, and so spare it that copy.
#pragma once

#include <cmath>

#include "ir/attributes.h"

namespace hr::train {

/// On the magnitude of any element. Infinite or NaN if nothing is known.
struct StateBounds {
  /// Of weights and statistics, and of the optimizer's moments.
  double weight = INFINITY, first = 0, second = 0;
  /// Of Adam's first moment over the root of its second.
  double ratio = 0;
  /// Of the norm of all accumulated gradients together.
  double sum = 0;

  /// Widens them to hold for these too. Moments and sums may be empty.
  void include(const Tensor& parameter, const Tensor& first_moment, const Tensor& second_moment,
               const Tensor& sums);
  /// After an update with no gradient larger than `gradient`, which also clears the sums.
  StateBounds updated(const ir::Coefficients& coefficients, size_t moments, double gradient) const;
  /// Whether float32 holds all of it, and all that it was computed through.
  bool is_safe() const;
};

}  // namespace hr::train
