#pragma once

#include <optional>
#include <vector>

#include "quantise/data/samples.h"
#include "quantise/graph/layers.h"

namespace hr::quantise {

/// No sample is in both.
struct Split {
  Batches calibration;
  Batches held_out;
};

struct SplitSettings {
  bool calibrates;
  /// The model's results depend on the other samples of a batch, so it is measured on batches of several.
  bool mixes_samples;
  std::optional<double> max_drop;
};

/// A cheap model gets more samples than a costly one. Those beyond what both parts need are left out.
Split split_samples(const SampleSet& samples, const std::vector<Layer>& layers, const ValueShapes& shapes,
                    const SplitSettings& settings);

}  // namespace hr::quantise
