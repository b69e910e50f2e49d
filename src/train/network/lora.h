// Low-rank adaptation: a frozen weight gets the product of two thin matrices added to it.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/trainer.h"

namespace hr::train {

/// The adapted weight is `weight` + `scale` * `down` * `up`.
struct LoraAdapter {
  std::string weight;
  /// [inputs, rank]
  std::string down;
  /// [rank, outputs]
  std::string up;
  /// The weight is stored as [outputs, inputs].
  bool is_transposed;
  double scale;
};

/// Adds the thin matrices, and nodes that apply them beside each chosen product. Throws InputError.
std::vector<LoraAdapter> add_adapters(GraphDef& graph, const LoRA& lora, std::mt19937_64& random);

/// The adapted weight, in the type of `down` and `up`.
Tensor merge_adapter(const LoraAdapter& adapter, const Tensor& weight, const Tensor& down, const Tensor& up);

}  // namespace hr::train
