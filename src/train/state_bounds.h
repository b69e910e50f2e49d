// Updates write in place, so one that fails halfway cannot be taken back without a copy of all the state.
// These bounds prove beforehand that an ordinary update cannot overflow, and so spare it that copy.
#pragma once

#include <cmath>

#include "ir/attributes.h"

namespace hr::train {

/// Upper bounds on the magnitude of any element. They are infinite or NaN if nothing is known.
struct StateBounds {
  /// Of weights and running statistics.
  double weight = INFINITY;
  double first_moment = 0;
  double second_moment = 0;
  /// Of Adam's first moment over the root of its second.
  double moment_ratio = 0;
  /// Of the norm of all accumulated gradients together.
  double gradient_sum = 0;

  /// Widens the bounds to hold for a parameter, its two moments and its accumulated gradients. All but the
  /// first may be empty.
  void include(const Tensor& parameter, const Tensor& first, const Tensor& second, const Tensor& sums);
  /// After an update with no gradient larger than `gradient`, which also clears the sums.
  StateBounds updated(const ir::Coefficients& coefficients, size_t moments, double gradient) const;
  /// Whether float32 holds all of it, and all that it was computed through.
  bool is_safe() const;
};

}  // namespace hr::train
