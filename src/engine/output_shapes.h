#pragma once

#include "graph/graph_def.h"

namespace hr {

/// Whether an output declares no type or no rank.
bool lacks_output_shapes(const GraphDef& graph);

/// Checks a graph, and declares a shape for each output that has none, by lowering the graph. Where
/// inputs have open sizes, it is lowered at a few trial sizes: an axis that follows a named one in all
/// of them gets its name. These are hints, like any declared output shape; runs never rely on them.
GraphDef with_output_shapes(GraphDef graph);

}  // namespace hr
