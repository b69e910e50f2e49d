// A tensor has one range, so a wide channel leaves few steps for the narrow ones. Scaling the channels, and
// the weights that read them the other way, evens that out, but makes the weights harder to round.
#pragma once

#include <vector>

#include "quantise/data/calibration.h"
#include "quantise/graph/layers.h"

namespace hr::quantise {

/// x * factor + term, for each channel. Empty lists stand for ones and zeros.
struct Smoothing {
  Floats factors;
  Floats terms;
  /// Channels so wide that no factor tames them. Theirs is 0, and a small product of floats stands in.
  std::vector<int64_t> outliers;
};

enum class Terms : uint8_t {
  kNone,
  /// They bring the middle of each channel to 0. Nodes apply them for matrix products, which may have
  /// outliers too.
  kCentre,
  /// They come before a ReLU, and bring the least value of a channel that stays far above 0 down to that.
  kLower,
};

struct SmoothingProblem {
  /// The quantised values, which all have the same channels.
  std::vector<const Tails*> values;
  /// The layers that read them, each with the variances of its input.
  std::vector<std::pair<const Layer*, Floats>> readers;
  /// Values that are clipped at a bound which the factors do not move.
  std::vector<std::pair<const Tails*, float>> clipped;
  Terms terms = Terms::kNone;
  /// By how much the noise must fall for smoothing to be worth its cost.
  double least_gain = 1;
};

struct SmoothingChoice {
  Smoothing smoothing;
  /// How much an error in each channel matters after the smoothing.
  Floats importance;
};

/// Predicts the noise that each of a few candidates leaves in the readers' results, and takes the best.
SmoothingChoice choose_smoothing(const SmoothingProblem& problem);

}  // namespace hr::quantise
