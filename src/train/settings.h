#pragma once

#include <string>

#include "graph/graph_def.h"
#include "headrace/trainer.h"
#include "ir/attributes.h"

namespace hr::train {

/// A trainer's options, checked, and completed from its model's metadata and the defaults. So `optimizer`,
/// `batch_size` and `distributed` always have a value.
struct Settings : TrainerOptions {
  /// Throws InputError.
  Settings(TrainerOptions given, const GraphDef& graph);

  bool sums_losses() const { return reduction == "sum"; }
  bool is_distributed() const { return distributed == true; }
  /// How many tensors the optimizer keeps for each weight.
  size_t moment_count() const;
  /// Checkpoints hold it.
  std::string optimizer_name() const;
  /// For the update of this number, from 0.
  ir::Coefficients coefficients(int64_t step) const;

  /// The default for `fit`.
  int64_t epochs = 1;

  // onert's formulas, for what a circle file's metadata asks for.

  /// A sum of squared errors is the sum of the samples' means.
  bool sums_sample_means = false;
  /// Adam adds its epsilon before the bias correction.
  bool adds_epsilon_before_correction = false;
};

}  // namespace hr::train
