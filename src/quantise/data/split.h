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

/// A cheap model gets more samples than a costly one. Those beyond what both parts need are left out.
Split split_samples(const SampleSet& samples, const std::vector<Layer>& layers, const ValueShapes& shapes,
                    bool calibrates, std::optional<double> max_drop);

}  // namespace hr::quantise
