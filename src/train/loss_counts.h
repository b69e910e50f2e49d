#pragma once

#include <cstdint>
#include <vector>

#include "train/dataset.h"
#include "train/step/objective.h"

namespace hr::train {

/// How many terms some samples put into a mean loss, so that the means of batches and ranks can be joined.
struct LossCounts {
  struct Output {
    /// Its labels, or else its samples.
    int64_t terms = 0;
    /// Those of them that are not ignored.
    int64_t valid_terms = 0;
    /// Whether its loss is binary cross-entropy throughout.
    bool is_binary = true;
  };

  int64_t samples = 0;
  /// One for each of the model's outputs.
  std::vector<Output> outputs;

  /// `data` has conformed targets, and needs no inputs.
  static LossCounts of(const Dataset& data, const std::vector<Target>& targets, size_t output_count);
  void add(const LossCounts& other);

  // Over all outputs.
  double terms() const;
  double valid_terms() const;
  /// For each of `targets`, these samples' share of the mean over `whole`.
  std::vector<double> shares_of(const LossCounts& whole, const std::vector<Target>& targets) const;
};

}  // namespace hr::train
