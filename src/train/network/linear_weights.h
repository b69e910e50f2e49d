// What a new head and LoRA both need: the weight of a linear layer, and starting values for one.
#pragma once

#include <random>

#include "graph/graph_index.h"

namespace hr::train {

struct LinearWeight {
  /// Null if there is none.
  WeightDef* weight = nullptr;
  /// The axis of the stored tensor that runs over the layer's output features.
  size_t output_axis = 0;
};

/// The stored tensor behind the second operand of a MatMul, Gemm or Conv. It may be transposed and cast on
/// the way.
LinearWeight linear_weight_of(const GraphIndex& index, const NodeDef& node);

/// As PyTorch initialises a linear layer: uniform, within 1 / sqrt(fan_in) of 0.
Tensor initial_weights(DType dtype, const Shape& shape, int64_t fan_in, std::mt19937_64& random);

}  // namespace hr::train
