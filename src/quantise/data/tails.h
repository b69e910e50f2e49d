// How far the values of a tensor reach, and the range that serves them best.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "quantise/graph/edits.h"

namespace hr::quantise {

/// One side of a channel. In a `share` of the samples its extreme passes `threshold`, by an exponentially
/// distributed amount. A fitted tail foresees values that calibration did not meet, and no single one sets
/// it.
struct Tail {
  float threshold = 0;
  float mean_excess = 0;
  float share = 0;
  /// What it can never pass, as after a Clip.
  float limit = INFINITY;

  /// From the extreme of each sample.
  static Tail fit(Floats extremes);
  /// The tail of `x * factor + term`. The factor is not negative.
  Tail transformed(float factor, float term) const;
};

/// A tensor's channels. The low tails are those of the negated values.
struct Tails {
  std::vector<Tail> low;
  std::vector<Tail> high;
  /// The values of a channel in one sample.
  double rows = 1;

  int64_t channels() const { return std::ssize(high); }
  /// Where this tail would best be cut off if its channel were quantised alone.
  float reach(const Tail& tail) const;
  void clip_at(float ceiling);
  void clip_below_zero();
  /// Those of `x * factor + term`. Without terms, they are 0.
  Tails transformed(const Floats& factors, const Floats& terms) const;
};

/// A value is (byte - zero_point) * scale.
struct Range {
  float scale = 1;
  uint8_t zero_point = 0;
};

struct RangeChoice {
  Range range;
  /// The expected squared error from rounding and clipping, summed over the channels by their importance.
  double noise = 0;
};

/// The range with the least noise. It never clips what one sample in eight reaches.
RangeChoice choose_range(const Tails& tails, const Floats& importance);

}  // namespace hr::quantise
