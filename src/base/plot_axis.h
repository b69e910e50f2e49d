#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace hr {

/// Runs from a round number to a round number, in about five steps.
class PlotAxis {
 public:
  PlotAxis(double least, double most, double first_pixel, double last_pixel)
      : first_pixel_(first_pixel), last_pixel_(last_pixel) {
    constexpr double kRoundingSlack = 1e-9;
    step_ = round_step(std::max((most - least) / 5, 1e-30));
    low_ = std::floor(least / step_ + kRoundingSlack) * step_;
    steps_ = static_cast<int>(std::clamp(std::ceil((most - low_) / step_ - kRoundingSlack), 1.0, 10.0));
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= steps_; ++i) values.push_back(low_ + i * step_);
    return values;
  }

  double pixel(double value) const {
    return first_pixel_ + (last_pixel_ - first_pixel_) * (value - low_) / (steps_ * step_);
  }

 private:
  // The smallest of 1, 2 or 5 times a power of ten that is not below `rough`.
  static double round_step(double rough) {
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {1, 2, 5}) {
      if (rough <= factor * unit) return factor * unit;
    }
    return 10 * unit;
  }

  double first_pixel_;
  double last_pixel_;
  double step_;
  double low_;
  int steps_;
};

}  // namespace hr
