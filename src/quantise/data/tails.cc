#include "quantise/data/tails.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace hr::quantise {
namespace {

constexpr double kSteps = 255;
// The variance of rounding, for a range of 1.
constexpr double kRoundingNoise = 1 / (12 * kSteps * kSteps);
// A tail knows only a sample's extreme. Its neighbours are clipped along with it, and all the same way.
constexpr double kClippingWeight = 8;

// The expected squared error of cutting the tails off at `bound`, and how fast that falls as it rises.
struct Clipping {
  double noise = 0;
  double slope = 0;
};

Clipping clipping_at(double bound, const std::vector<Tail>& tails, const Floats& importance) {
  constexpr double kNegligibleBeyond = 30;
  Clipping clipping;
  for (size_t i = 0; i < tails.size(); ++i) {
    const Tail& tail = tails[i];
    const double distance = bound - tail.threshold;
    if (bound >= tail.limit || distance >= kNegligibleBeyond * tail.mean_excess) continue;
    const double slope = kClippingWeight * importance[i] * tail.share * 2 * tail.mean_excess *
                         std::exp(-distance / tail.mean_excess);
    clipping.slope += slope;
    clipping.noise += slope * tail.mean_excess;
  }
  return clipping;
}

double least_bound(const std::vector<Tail>& tails) {
  double bound = 0;
  for (const Tail& tail : tails) bound = std::max<double>(bound, std::min(tail.threshold, tail.limit));
  return bound;
}

// Bisects for the bound at which clipping gains what rounding loses. `rounding` is the noise for a range
// of 1.
double best_bound(const std::vector<Tail>& tails, const Floats& importance, double other_bound,
                  double rounding) {
  constexpr double kFarthest = 12;
  constexpr int kBisections = 12;
  double low = least_bound(tails);
  double high = low;
  for (const Tail& tail : tails)
    high = std::max(high, std::min<double>(tail.threshold + kFarthest * tail.mean_excess, tail.limit));
  for (int i = 0; i < kBisections; ++i) {
    const double middle = (low + high) / 2;
    const bool is_too_low =
        clipping_at(middle, tails, importance).slope > 2 * rounding * (middle + other_bound);
    (is_too_low ? low : high) = middle;
  }
  return high;
}

// The zero point is whole, so the range grows a little on one side.
Range range_between(double low, double high) {
  constexpr double kSmallestScale = 1e-12;
  if (high - low <= 0) return {};
  const double steps_below = std::round(-low / (high - low) * kSteps);
  const double steps_above = kSteps - steps_below;
  const double scale = std::max(
      {steps_below > 0 ? -low / steps_below : 0, steps_above > 0 ? high / steps_above : 0, kSmallestScale});
  return {static_cast<float>(scale), static_cast<uint8_t>(steps_below)};
}

}  // namespace

Tail Tail::fit(Floats extremes) {
  const auto count = static_cast<int64_t>(extremes.size());
  // A few samples say little about their tail, so more of them count as part of it.
  const int64_t in_tail = std::min(std::max<int64_t>(count / 8, 4), count - 1);
  std::ranges::nth_element(extremes, extremes.begin() + in_tail, std::greater());
  Tail tail = {.threshold = extremes[in_tail]};
  double excess = 0;
  int64_t beyond = 0;
  for (const float extreme : std::span(extremes).first(in_tail)) {
    excess += extreme - tail.threshold;
    beyond += extreme > tail.threshold ? 1 : 0;
  }
  if (beyond == 0) return tail;
  tail.mean_excess = static_cast<float>(excess / static_cast<double>(beyond));
  tail.share = static_cast<float>(beyond) / static_cast<float>(count);
  return tail;
}

Tail Tail::transformed(float factor, float term) const {
  if (factor == 0) return {.threshold = term};
  return {threshold * factor + term, mean_excess * factor, share, limit * factor + term};
}

float Tails::reach(const Tail& tail) const {
  if (tail.mean_excess == 0) return tail.threshold;
  const double width = std::abs(tail.threshold) + 4 * tail.mean_excess;
  const double odds = kClippingWeight * tail.share * tail.mean_excess / (rows * width * kRoundingNoise);
  return std::min(static_cast<float>(tail.threshold + tail.mean_excess * std::log(std::max(odds, 1.0))),
                  tail.limit);
}

void Tails::clip_at(float ceiling) {
  for (Tail& tail : high) tail.limit = std::min(tail.limit, ceiling);
}

void Tails::clip_below_zero() {
  for (Tail& tail : low) tail.limit = std::min(tail.limit, 0.0F);
}

Tails Tails::transformed(const Floats& factors, const Floats& terms) const {
  Tails result = *this;
  for (int64_t i = 0; i < channels(); ++i) {
    const float term = terms.empty() ? 0 : terms[i];
    result.high[i] = high[i].transformed(factors[i], term);
    result.low[i] = low[i].transformed(factors[i], -term);
  }
  return result;
}

RangeChoice choose_range(const Tails& tails, const Floats& importance) {
  const double rounding =
      tails.rows * kRoundingNoise * std::reduce(importance.begin(), importance.end(), 0.0);
  const double high = best_bound(tails.high, importance, least_bound(tails.low), rounding);
  const double low = best_bound(tails.low, importance, high, rounding);
  const double clipping =
      clipping_at(high, tails.high, importance).noise + clipping_at(low, tails.low, importance).noise;
  const double noise = rounding * (high + low) * (high + low) + clipping;
  return {range_between(-low, high), noise / tails.rows};
}

}  // namespace hr::quantise
