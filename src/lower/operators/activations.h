// Activations that another operator names in an attribute.
#pragma once

#include <string_view>
#include <vector>

#include "lower/lowering.h"

namespace hr::lower {

/// The activation of that name, such as "LeakyRelu", with the parameters that it takes from the front of
/// `alphas` and `betas`.
Value activate(Builder& b, std::string_view name, Value x, std::vector<double>& alphas,
               std::vector<double>& betas);
/// The same for ONNX Runtime's fused operators, by their attributes.
Value fused_activation(Builder& b, const NodeContext& node, Value x);

}  // namespace hr::lower
