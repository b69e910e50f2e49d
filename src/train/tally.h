#pragma once

#include "train/dataset.h"
#include "train/objective.h"

namespace hr::train {

/// What some samples count for in a mean, so that the means of batches and ranks can be joined.
struct Tally {
  struct Output {
    /// Its class numbers, or else its samples; and those of them that are not ignored.
    int64_t terms = 0, counted = 0;
    /// Whether its loss is binary cross-entropy throughout.
    bool is_binary = true;
  };

  int64_t samples = 0;
  /// For each of the model's.
  std::vector<Output> outputs;

  /// `data` has conformed targets, and needs no inputs.
  static Tally of(const Dataset& data, const std::vector<Target>& targets, size_t output_count);
  void add(const Tally& other);

  /// Over all outputs.
  double terms() const;
  double counted() const;
  /// For each of `targets`, its part of the mean over `whole`.
  std::vector<double> shares_of(const Tally& whole, const std::vector<Target>& targets) const;
};

}  // namespace hr::train
