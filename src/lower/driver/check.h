// What can be said about a graph before any shape is known.
#pragma once

#include <string>
#include <vector>

#include "lower/lowering.h"

namespace hr::lower {

/// What a built-in row lists under `attributes`.
std::map<std::string_view, char> attribute_kinds(const Lowering& lowering);

int64_t opset_of(const GraphDef& model, const NodeDef& node);
/// The row that serves `node`, or null.
const Lowering* find_lowering(const GraphDef& model, const NodeDef& node);

/// A line for each operator or feature of `model` that Headrace lacks, in subgraphs too.
std::vector<std::string> list_unsupported(const GraphDef& model);

/// Gives the attributes of a supported `graph`, which is or is inside `model`, their declared kinds.
void conform(const GraphDef& model, GraphDef& graph);

}  // namespace hr::lower
