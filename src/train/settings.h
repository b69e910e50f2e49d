#pragma once

#include "graph/graph_def.h"
#include "headrace/trainer.h"
#include "ir/attributes.h"

namespace hr::train {

/// A trainer's options, checked, and completed from its model's metadata.
struct Settings : TrainerOptions {
  /// Throws InputError.
  Settings(TrainerOptions given, const GraphDef& graph);

  bool sums() const { return reduction == "sum"; }
  /// How many tensors the optimizer keeps for each weight.
  size_t moments() const;
  std::string optimizer_name() const;
  /// For the update of this number, from 0.
  ir::Coefficients coefficients(int64_t step) const;

  int64_t epochs = 1;
  /// Circle's own forms: a sum of squared errors is over the samples' means, and Adam adds its epsilon
  /// before it corrects.
  bool sums_means = false, has_early_epsilon = false;
};

}  // namespace hr::train
