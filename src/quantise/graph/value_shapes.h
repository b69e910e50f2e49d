#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "quantise/graph/edits.h"

namespace hr::quantise {

/// Empty if there were no inputs to run the model on.
using ValueShapes = std::unordered_map<std::string, Shape>;

/// The shapes that the outermost graph's tensors have for these inputs.
ValueShapes shapes_for(const GraphDef& graph, const std::vector<Tensor>& inputs);

}  // namespace hr::quantise
