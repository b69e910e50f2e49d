// The plot that `headrace train` writes.
#pragma once

#include <string>
#include <vector>

namespace hr::cli {

/// A loss at some point of training, counted in epochs.
struct LossPoint {
  double epoch;
  double loss;
};

/// As SVG. `validation` may be empty.
std::string loss_plot(const std::vector<LossPoint>& batches, const std::vector<LossPoint>& validation);

}  // namespace hr::cli
