// ONNX has no variables, so a file holds them as two operators of the domain "headrace", version 1:
//   name = Variable <value: tensor> ()
//   Assign (name, next)
#pragma once

#include <string>

#include "graph/graph_def.h"

namespace hr {

/// Turns those nodes into `graph.variables`. Throws ModelError.
void variables_from_nodes(GraphDef& graph);
/// The inverse, for writing a file.
GraphDef with_variables_as_nodes(GraphDef graph);

/// Throws ModelError unless `name` is a variable that nothing assigns yet.
void assign_variable(GraphDef& graph, const std::string& name, const std::string& next);

}  // namespace hr
