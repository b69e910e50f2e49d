// A run may replace a weight that the file also lists as an input.
#pragma once

#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/model.h"

namespace hr {

/// The names of those that `given` replaces, in the file's order.
std::vector<std::string> replaced_weights(const GraphDef& graph, const NamedData& given);
/// The weights with these names become the last inputs.
GraphDef with_weights_as_inputs(GraphDef graph, const std::vector<std::string>& names);

}  // namespace hr
