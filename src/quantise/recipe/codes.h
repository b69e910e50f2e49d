// A layer's weights as integers, laid out as the file holds them.
#pragma once

#include <optional>

#include "quantise/recipe/activations.h"
#include "quantise/recipe/feedback.h"

namespace hr::quantise {

struct Codes {
  /// 0 for int8 with a scale for each output, in the weights' shape; a matrix is then [depth, outputs].
  /// Otherwise the three tensors are the operands of MatMulNBits.
  int64_t block_size = 0;
  int64_t bits = 8;
  Tensor values;
  Tensor scales;
  std::optional<Tensor> zero_points;
  /// What each output needs added, for the terms of the smoothing and the mean error of the rounding.
  Floats bias_terms;
  /// The rows of floats for the input's outliers, if it has any.
  std::optional<Tensor> outlier_weights;
  /// The weights' relative error.
  double error = 0;
};

/// Whether MatMulNBits can stand for the layer.
bool has_blocks(const Layer& layer);

/// `input` and `feedback` may be null.
Codes encode(const Layer& layer, Form form, Mode mode, const Activation* input, const Feedback* feedback);

}  // namespace hr::quantise
