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

/// Each is made when it is asked for.
struct Batches {
  int64_t count = 0;
  int64_t samples = 0;
  std::function<Batch(int64_t index)> at;
};

struct Labels {
  /// The output that they are for.
  size_t output;
  /// Whether all are 0 or 1.
  bool are_binary;
};

class SampleSet {
 public:
  /// `options` must have data, and outlive it. Throws InputError.
  SampleSet(const GraphDef& model, const QuantizeOptions& options);

  int64_t size() const { return inputs_[0].shape()[0]; }
  /// 1, unless the model fixes another number.
  int64_t batch_size() const { return batch_size_; }
  const std::optional<Labels>& labels() const { return about_labels_; }
  bool are_all_the_same() const;
  /// Whether the model leaves the size of a batch open.
  bool takes_any_batch() const { return takes_any_batch_; }
  /// Some of the samples, from a shuffled order that is the same in every call. It must outlive them.
  Batches batches(int64_t first, int64_t samples, int64_t batch_size) const;

 private:
  void add_input(const TensorSpec& spec, Tensor samples);
  void check_samples(const Tensor& samples, const std::string& role) const;
  Batch batch_of(const std::vector<int64_t>& rows) const;

  const GraphDef& model_;
  const QuantizeOptions& options_;
  std::vector<Tensor> inputs_;
  std::optional<Tensor> labels_;
  std::optional<Labels> about_labels_;
  /// For each input: whether each of its samples is a whole input, as for a state or a scalar.
  std::vector<bool> is_stacked_;
  int64_t batch_size_ = 1;
  bool takes_any_batch_ = true;
  std::vector<int64_t> order_;
};

}  // namespace hr::quantise
