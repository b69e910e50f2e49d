// Activations that another operator names in an attribute.
#pragma once

#include <string_view>
#include <vector>

#include "lower/node_context.h"

namespace hr::lower {

/// An activation, such as "LeakyRelu", and the parameters that were given for it.
struct NamedActivation {
  std::string_view name;
  Attributes parameters;
};

/// Looks `name` up, ignoring case, and removes the parameters that it takes from the front of `alphas` and
/// `betas`. Throws ModelError if there is no such activation.
NamedActivation take_activation(std::string_view name, std::vector<double>& alphas,
                                std::vector<double>& betas);
Value activate(Builder& b, const NamedActivation& activation, Value x);
/// Applies the activation, if any, that the attributes of one of ONNX Runtime's fused operators name.
Value fused_activation(Builder& b, const NodeContext& node, Value x);

}  // namespace hr::lower
