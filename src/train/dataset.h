#pragma once

#include <map>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/trainer.h"

namespace hr::train {

/// The arrays by their places among `specs`. `noun` is "input" or "output". Throws InputError.
std::map<size_t, Tensor> by_position(const Samples& samples, const std::vector<TensorSpec>& specs,
                                     std::string_view noun);
bool holds_only_zeros_and_ones(const Tensor& tensor);
/// Copies those places along the first axis.
Tensor select_rows(const Tensor& tensor, std::span<const int64_t> rows);

/// Samples and their targets, on the host and in the model's order, all of one count.
struct Dataset {
  /// Throws InputError. The inputs' types and other sizes are not checked yet.
  Dataset(const GraphDef& model, const Samples& x, const Samples& y);

  int64_t size() const { return inputs[0].shape()[0]; }
  /// Copies those rows.
  Dataset select(std::span<const int64_t> rows) const;

  std::vector<Tensor> inputs;
  std::vector<Tensor> targets;
  /// Which output each target is for.
  std::vector<size_t> outputs;
  /// Whether each target holds only 0 and 1. Selected rows keep the answer of the whole.
  std::vector<bool> is_binary;
};

/// From -1 to 1, and the same on any machine.
double signed_uniform(std::mt19937_64& random);
/// The order depends only on the seed and the round, on any machine.
std::vector<int64_t> shuffled(std::vector<int64_t> rows, uint64_t seed, uint64_t round);

}  // namespace hr::train
