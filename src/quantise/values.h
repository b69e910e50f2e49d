// Questions about lists of numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace hr::quantise {

inline bool are_all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

/// The value that sorting would put at this index.
template <class Number>
Number nth_least(std::vector<Number> values, size_t index) {
  std::ranges::nth_element(values, values.begin() + static_cast<ptrdiff_t>(index));
  return values[index];
}

}  // namespace hr::quantise
