// How the values that integer layers read become bytes.
#pragma once

#include <map>
#include <string>

#include "quantise/data/calibration.h"
#include "quantise/recipe/forms.h"
#include "quantise/recipe/smoothing.h"

namespace hr::quantise {

struct Activation {
  /// Nodes apply it before the value is quantised. Its lists run along the readers' channels.
  Smoothing smoothing;
  Range range;
  /// After the smoothing.
  std::optional<Moments> moments;
};

struct Calibrated {
  /// It computes what the source does, but inner channels may be scaled.
  GraphDef graph;
  std::map<std::string, Activation> activations;
};

/// Runs the model on the batches, and chooses the smoothing and the range of each value that may be
/// quantised. Layers of 4 bits only get the moments of their inputs.
Calibrated calibrate_activations(const GraphDef& graph, const ValueShapes& shapes,
                                 const std::vector<Layer>& layers, const Forms& forms, Mode mode,
                                 const Batches& batches, bool shows_progress);

}  // namespace hr::quantise
