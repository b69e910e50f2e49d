// Functions that a model defines for itself.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "graph/graph_def.h"

namespace hr {

struct FunctionDef {
  /// Only the names of its inputs and outputs count.
  GraphDef body;
  /// Its attributes and subgraphs are the defaults.
  NodeDef defaults;
};

/// By domain, name and overload.
using Functions = std::map<std::tuple<std::string, std::string, std::string>, FunctionDef>;

/// Replaces each call, in subgraphs and other functions too, by the function's nodes. Throws ModelError.
void inline_functions(GraphDef& graph, const Functions& functions);

}  // namespace hr
