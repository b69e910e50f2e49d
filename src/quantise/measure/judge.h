// Compares quantised forms of a model with their source.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "quantise/data/samples.h"
#include "quantise/graph/layers.h"
#include "quantise/measure/accuracy.h"
#include "quantise/measure/comparison.h"

namespace hr::quantise {

class Judge {
 public:
  /// `source` must outlive it, and there must be batches. Throws InputError if the labels do not fit.
  Judge(const GraphDef& source, const std::vector<Layer>& layers, Batches batches,
        const std::optional<Labels>& labels, bool shows_progress);

  int64_t batch_count() const { return batches_.count; }
  /// On the first `count` batches.
  Verdict measure(const GraphDef& candidate, int64_t count, const std::string& activity);
  /// How many times as fast as the source it runs one batch.
  double speedup_of(const GraphDef& candidate) const;

 private:
  std::vector<Tensor> expected_for(int64_t index, const Batch& batch, std::optional<Model>& source,
                                   int64_t count);

  const GraphDef& source_;
  const Batches batches_;
  const bool shows_progress_;
  /// The compared values, and last the labelled output, if any.
  Names values_;
  size_t compared_count_;
  Meaning meaning_;
  /// Whether `meaning_.target_columns` are a regression's. Without labels, the first measurement tells.
  std::optional<bool> has_targets_;
  /// It has seen no batch.
  std::optional<Accuracy> accuracy_;
  /// The source's values for the first batches, as far as they fit in memory.
  std::vector<std::vector<Tensor>> expected_;
  size_t expected_bytes_ = 0;
};

}  // namespace hr::quantise
