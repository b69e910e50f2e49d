// What can be said about a graph before any shape is known.
#pragma once

#include <string>
#include <vector>

#include "lower/lowering.h"

namespace hr::lower {

/// The row that serves `node`, or null.
const Lowering* find_lowering(const GraphDef& model, const NodeDef& node);

/// A line for each operator or feature of `model` that Headrace lacks, in subgraphs too.
std::vector<std::string> list_unsupported(const GraphDef& model);

/// Checks the node's inputs and attributes against its row, and gives attributes their declared kinds.
void conform(NodeDef& node, const Lowering& lowering);

}  // namespace hr::lower
