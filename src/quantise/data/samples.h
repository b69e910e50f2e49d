// The user's data, checked and served in batches.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/quantize.h"

namespace hr::quantise {

struct Batch {
  std::vector<Tensor> inputs;
  std::optional<Tensor> labels;
};

/// Each batch is one sample, unless the model fixes another number. Batches are made when they are asked for.
struct Batches {
  int64_t count = 0;
  int64_t samples = 0;
  std::function<Batch(int64_t index)> at;
};

class SampleSet {
 public:
  /// `options` must have data, and outlive it. Throws InputError.
  SampleSet(const GraphDef& model, const QuantizeOptions& options);

  int64_t size() const { return inputs_[0].shape()[0]; }
  int64_t batch_size() const { return batch_size_; }
  /// The output that the labels are for.
  std::optional<size_t> labelled_output() const { return labelled_output_; }
  /// Some of the samples, from a shuffled order that is the same in every call. It must outlive them.
  Batches batches(int64_t first, int64_t samples) const;

 private:
  Batch batch_of(const std::vector<int64_t>& rows) const;

  const GraphDef& model_;
  const QuantizeOptions& options_;
  std::vector<Tensor> inputs_;
  std::optional<Tensor> labels_;
  std::optional<size_t> labelled_output_;
  int64_t batch_size_ = 1;
  std::vector<int64_t> order_;
};

}  // namespace hr::quantise
