// Statistics of times.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "base/trace_events.h"

namespace hr::profile {

using trace::Time;

inline double microseconds(Time time) { return static_cast<double>(time) / 1e3; }
/// The fraction part / whole, or 0 if the whole is 0.
inline double share(Time part, Time whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

/// Statistics of many durations, in microseconds. They are NaN while there is none.
class Durations {
 public:
  void add(Time time) {
    values_.push_back(time);
    total_ += time;
    is_sorted_ = false;
  }
  int64_t count() const { return std::ssize(values_); }
  Time total() const { return total_; }
  double mean() const { return microseconds(total_) / static_cast<double>(count()); }

  /// By nearest rank: 0 gives the least and 100 the greatest.
  double percentile(int percent) const {
    if (values_.empty()) return NAN;
    if (!is_sorted_) std::ranges::sort(values_);
    is_sorted_ = true;
    const int64_t rank = std::max<int64_t>((count() * percent + 99) / 100, 1);
    return microseconds(values_[rank - 1]);
  }

  double variance() const {
    const double centre = mean();
    double sum = 0;
    for (const Time value : values_) sum += std::pow(microseconds(value) - centre, 2);
    return sum / static_cast<double>(count());
  }

 private:
  mutable std::vector<Time> values_;
  mutable bool is_sorted_ = true;
  Time total_ = 0;
};

}  // namespace hr::profile
