#pragma once

#include <string>
#include <vector>

#include "graph/graph_def.h"

namespace hr {

/// The part of `graph` that computes the values with these names, which become its outputs. Variables stay,
/// with all that their new values need. Throws InputError if a name is unknown or repeated.
GraphDef select_outputs(GraphDef graph, const std::vector<std::string>& names);

}  // namespace hr
