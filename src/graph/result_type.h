// The types that Graph gives the values that it builds. It knows no shapes, so it cannot ask a lowering.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph_def.h"

namespace hr {

/// Nothing for an input that is left out.
using InputTypes = std::vector<std::optional<DType>>;

/// The element type of one of a node's outputs, and whether that is a sequence. Lowering checks it for the
/// graph's outputs.
TensorSpec result_type(const NodeDef& node, const InputTypes& inputs, size_t output);

}  // namespace hr
