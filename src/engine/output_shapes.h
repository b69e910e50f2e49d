#pragma once

#include "graph/graph_def.h"

namespace hr {

/// Checks a graph, and declares a shape for each output that has none, by lowering the graph. Where
/// inputs have open sizes, trial sizes give the rank alone; where they fail, the shape stays absent.
GraphDef with_output_shapes(GraphDef graph);

}  // namespace hr
