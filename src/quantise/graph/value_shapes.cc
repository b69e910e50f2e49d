#include "quantise/graph/value_shapes.h"

#include <algorithm>

#include "quantise/graph/constants.h"

namespace hr::quantise {

// Sequences and optionals have no shape. These operators' operands or results may be such.
static bool may_handle_containers(const NodeDef& node) {
  const bool is_named_so = node.op.find("Sequence") != std::string::npos || node.op.starts_with("Optional");
  return is_named_so || !node.subgraphs.empty() || is_op(node, {"Identity"});
}

// Lowering knows each shape, so hardly anything is computed.
ValueShapes shapes_for(const GraphDef& graph, const std::vector<Tensor>& inputs) {
  Names values;
  NameSet listed = {""};
  for (const NodeDef& node : graph.nodes) {
    if (may_handle_containers(node)) continue;
    for (const Names* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) {
        if (listed.insert(name).second) values.push_back(name);
      }
    }
  }
  if (values.empty()) return {};

  GraphDef asking = graph;
  GraphIndex index(asking);
  Names answers;
  for (const std::string& value : values) {
    answers.push_back(index.unique_name(value + ".shape"));
    index.add_node({.op = "Shape", .inputs = {value}, .outputs = {answers.back()}});
  }
  const std::vector<Tensor> results = open_temporary(with_outputs(asking, answers)).run(inputs);
  ValueShapes shapes;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::span<const int64_t> sizes = results[i].values<int64_t>();
    shapes[values[i]].assign(sizes.begin(), sizes.end());
  }
  return shapes;
}

}  // namespace hr::quantise
