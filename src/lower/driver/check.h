// What can be said about a graph before any shape is known.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lower/lowering.h"

namespace hr::lower {

enum class AttributeKind : uint8_t {
  kInt,
  kFloat,
  kString,
  kTensor,
  kInts,
  kFloats,
  kStrings,
  kDType,
  kGraph
};

/// What a built-in row lists under `attributes`.
std::map<std::string_view, AttributeKind> attribute_kinds(const Lowering& lowering);

/// The version of the node's domain that `model` imports, or 0.
int64_t opset_of(const GraphDef& model, const NodeDef& node);
/// The row that serves `node`, or null.
const Lowering* find_lowering(const GraphDef& model, const NodeDef& node);

/// A line for each operator or feature of `model` that Headrace lacks, in subgraphs too.
std::vector<std::string> list_unsupported(const GraphDef& model);

/// Converts the attributes of `graph` to the kinds that their rows declare. `graph` is `model` or one of its
/// subgraphs, and must use nothing that is unsupported.
void conform(const GraphDef& model, GraphDef& graph);

}  // namespace hr::lower
