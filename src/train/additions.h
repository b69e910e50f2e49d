// New weights for a model: a head, and LoRA's matrices.
#pragma once

#include <random>

#include "headrace/trainer.h"
#include "train/layers.h"

namespace hr::train {

/// Gives the last product before the first output `classes` columns of new weights, and names those.
/// A model that does not end in one gets a product added.
/// `changed` also gets the sizes that had to follow. Throws InputError.
Names replace_head(GraphDef& graph, int64_t classes, std::mt19937_64& random, Names& changed);

/// The weight stands for itself plus scale * down * up, or the transpose of that.
struct Adapter {
  std::string weight, down, up;
  bool is_turned;
  double scale;
};
/// As new weights and nodes beside each product. Throws InputError.
std::vector<Adapter> add_adapters(GraphDef& graph, const LoRA& lora, std::mt19937_64& random);
/// As float32 or float64, like `down` and `up`.
Tensor merged(const Adapter& adapter, const Tensor& weight, const Tensor& down, const Tensor& up);

}  // namespace hr::train
