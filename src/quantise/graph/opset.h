#pragma once

#include "quantise/graph/value_shapes.h"

namespace hr::quantise {

/// Rewrites a graph of an opset below 13, which is the first with a scale for each channel. Throws ModelError
/// if it has an operator that cannot be rewritten.
void upgrade_opset(GraphDef& graph, const ValueShapes& shapes);

}  // namespace hr::quantise
