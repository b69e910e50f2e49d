#include "quantise/recipe/smoothing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace hr::quantise {
namespace {

// A candidate's factor is weights^of_weights / width^of_widths. SmoothQuant's have a sum of 1.
struct Exponents {
  float of_widths;
  float of_weights;
};

constexpr Exponents kCandidates[] = {{0.25, 0}, {0.5, 0}, {0.75, 0}, {1, 0}, {0.5, 0.5}, {0.75, 0.25}};

// What a layer's weights mean for the noise in its result. Noise is relative to the result's variance.
class Reader {
 public:
  Reader(const Layer& layer, Floats variances) : layout_(layer.layout), variances_(std::move(variances)) {
    constexpr int64_t kSampledOutputs = 128;
    const int64_t step = layout_.groups > 1 ? 1 : ceil_div(layout_.outputs, kSampledOutputs);
    const Tensor weights = layer.weights.read();
    const std::span<const float> values = weights.values<float>();
    squares_.resize(layout_.channels());
    for (int64_t output = 0; output < layout_.outputs; output += step) {
      Floats& largest = largest_[output];
      largest.resize(layout_.depth);
      for (int64_t place = 0; place < layout_.depth; ++place) {
        for (const float weight : values.subspan(layout_.index(output, place, 0), layout_.taps)) {
          largest[place] = std::max(largest[place], std::abs(weight));
          squares_[layout_.first_channel(output) + place] += weight * weight;
        }
      }
    }
    result_variance_ = std::inner_product(squares_.begin(), squares_.end(), variances_.begin(), 0.0);
  }

  float importance(int64_t channel) const {
    return result_variance_ > 0 ? static_cast<float>(squares_[channel] / result_variance_) : 0;
  }

  double weight_noise(const Floats& factors) const {
    // The largest weight has about 100 steps.
    constexpr double kNoiseOfUnitWeight = 1.0 / (12 * 100 * 100);
    double noise = 0;
    for (const auto& [output, weights] : largest_) {
      const int64_t first = layout_.first_channel(output);
      float largest = 0;
      double variance = 0;
      for (int64_t place = 0; place < layout_.depth; ++place) {
        const float factor = factors[first + place];
        if (factor > 0) largest = std::max(largest, weights[place] / factor);
        variance += variances_[first + place] * factor * factor;
      }
      noise += kNoiseOfUnitWeight * largest * largest * variance * static_cast<double>(layout_.taps);
    }
    return result_variance_ > 0 ? noise / result_variance_ : 0;
  }

 private:
  WeightLayout layout_;
  Floats variances_;
  /// For some of the outputs, the largest weight of each channel.
  std::map<int64_t, Floats> largest_;
  Floats squares_;
  double result_variance_ = 0;
};

// Divides by the largest. A channel that calibration found quiet may be loud later, so none is below `floor`.
Floats relative(Floats values, float floor) {
  const float largest = std::ranges::max(values);
  for (float& value : values) value = largest > 0 ? std::max(value / largest, floor) : 1;
  return values;
}

class SmoothingSearch {
 public:
  explicit SmoothingSearch(const SmoothingProblem& problem)
      : problem_(problem), channels_(problem.values[0]->channels()), importance_(channels_) {
    for (const auto& [layer, variances] : problem.readers) readers_.emplace_back(*layer, variances);
    for (const Reader& reader : readers_) {
      for (int64_t i = 0; i < channels_; ++i)
        importance_[i] += reader.importance(i) / static_cast<float>(problem.values.size());
    }
  }

  SmoothingChoice best() const {
    // Outliers cost a second product, which is worth it only against an error of more than about 2%.
    constexpr double kNoiseWorthOutliers = 4e-4;
    constexpr double kLeastGainOfOutliers = 3;
    Candidate best = best_without({});
    if (const double plain = noise_of({.factors = Floats(channels_, 1)});
        !(best.noise * problem_.least_gain < plain))
      best = {{}, plain};
    if (problem_.terms == Terms::kCentre && std::isfinite(problem_.least_gain) &&
        best.noise > kNoiseWorthOutliers * std::ssize(readers_)) {
      const Candidate other = best_without(widest_channels());
      if (other.noise * kLeastGainOfOutliers < best.noise) best = other;
    }
    return {best.smoothing,
            best.smoothing.factors.empty() ? importance_ : importance_after(best.smoothing.factors)};
  }

 private:
  struct Candidate {
    Smoothing smoothing;
    double noise = INFINITY;
  };

  Candidate best_without(const std::vector<int64_t>& outliers) const {
    Candidate best;
    for (const Terms terms : std::set{Terms::kNone, problem_.terms}) {
      // Terms move the zeros of a ReLU off the grid, which the prediction does not know.
      const double penalty = terms == Terms::kCentre ? 1.2 : 1;
      const Floats widths = widths_of_channels(terms, outliers);
      for (const Exponents& exponents : kCandidates) {
        Smoothing smoothing = smoothing_for(widths, exponents, terms, outliers);
        const double noise = penalty * noise_of(smoothing);
        if (noise < best.noise) best = {std::move(smoothing), noise};
      }
    }
    return best;
  }

  std::vector<int64_t> widest_channels() const {
    constexpr int64_t kMostOutliers = 16;
    constexpr int64_t kChannelsForEachOutlier = 32;
    const Floats widths = widths_of_channels(Terms::kCentre, {});
    std::vector<int64_t> channels = axis_range(0, channels_);
    std::ranges::stable_sort(channels, std::greater(),
                             [&](int64_t i) { return widths[i] * widths[i] * importance_[i]; });
    channels.resize(std::min(kMostOutliers, ceil_div(channels_ - 1, kChannelsForEachOutlier)));
    std::ranges::sort(channels);
    return channels;
  }

  // The value of the channel that becomes 0.
  float origin_of(int64_t channel, Terms terms) const {
    if (terms == Terms::kNone) return 0;
    float least = INFINITY;
    float greatest = -INFINITY;
    for (const Tails* tails : problem_.values) {
      least = std::min(least, -tails->reach(tails->low[channel]));
      greatest = std::max(greatest, tails->reach(tails->high[channel]));
    }
    return terms == Terms::kCentre ? (least + greatest) / 2 : std::max(least, 0.0F);
  }

  Floats widths_of_channels(Terms terms, const std::vector<int64_t>& outliers) const {
    constexpr float kNarrowest = 1.0F / 64;
    Floats widest(channels_);
    for (const Tails* tails : problem_.values) {
      Floats own;
      for (int64_t i = 0; i < channels_; ++i) {
        const float high = tails->reach(tails->high[i]);
        const float low = tails->reach(tails->low[i]);
        const float origin = origin_of(i, terms);
        own.push_back(std::max({high - origin, low + origin, 0.0F}));
      }
      for (const int64_t outlier : outliers) own[outlier] = 0;
      own = relative(std::move(own), kNarrowest);
      for (int64_t i = 0; i < channels_; ++i) widest[i] = std::max(widest[i], own[i]);
    }
    return widest;
  }

  Smoothing smoothing_for(const Floats& widths, const Exponents& exponents, Terms terms,
                          const std::vector<int64_t>& outliers) const {
    constexpr float kLeastImportance = 1e-4;
    const Floats squares = relative(importance_, kLeastImportance);
    Smoothing smoothing = {.outliers = outliers};
    for (int64_t i = 0; i < channels_; ++i)
      smoothing.factors.push_back(std::pow(squares[i], exponents.of_weights / 2) /
                                  std::pow(widths[i], exponents.of_widths));
    for (const int64_t outlier : outliers) smoothing.factors[outlier] = 0;
    if (!problem_.clipped.empty()) keep_clipping(smoothing.factors);
    for (int64_t i = 0; terms != Terms::kNone && i < channels_; ++i)
      smoothing.terms.push_back(-origin_of(i, terms) * smoothing.factors[i]);
    return smoothing;
  }

  // A channel that reaches its bound must stay as it is. Any other may grow until it does.
  void keep_clipping(Floats& factors) const {
    Floats room(channels_, INFINITY);
    for (const auto& [tails, ceiling] : problem_.clipped) {
      for (int64_t i = 0; i < channels_; ++i)
        room[i] = std::min(room[i], std::max(ceiling / std::max(tails->reach(tails->high[i]), 0.0F), 1.0F));
    }
    float common = INFINITY;
    for (int64_t i = 0; i < channels_; ++i) common = std::min(common, room[i] / factors[i]);
    if (!std::isfinite(common)) common = 1;
    for (int64_t i = 0; i < channels_; ++i) factors[i] = std::clamp(factors[i] * common, 1.0F, room[i]);
  }

  Floats importance_after(const Floats& factors) const {
    Floats importance = importance_;
    for (int64_t i = 0; i < channels_; ++i)
      importance[i] = factors[i] > 0 ? importance[i] / (factors[i] * factors[i]) : 0;
    return importance;
  }

  double noise_of(const Smoothing& smoothing) const {
    const Floats importance = importance_after(smoothing.factors);
    double noise = 0;
    for (const Tails* tails : problem_.values) {
      Tails smoothed = tails->transformed(smoothing.factors, smoothing.terms);
      for (const auto& [clipped, ceiling] : problem_.clipped) {
        if (clipped == tails) smoothed.clip_at(ceiling);
      }
      if (problem_.terms == Terms::kLower) smoothed.clip_below_zero();
      noise += choose_range(smoothed, importance).noise;
    }
    for (const Reader& reader : readers_) noise += reader.weight_noise(smoothing.factors);
    return noise;
  }

  const SmoothingProblem& problem_;
  const int64_t channels_;
  std::vector<Reader> readers_;
  Floats importance_;
};

}  // namespace

SmoothingChoice choose_smoothing(const SmoothingProblem& problem) { return SmoothingSearch(problem).best(); }

}  // namespace hr::quantise
