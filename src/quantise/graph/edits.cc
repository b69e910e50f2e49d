#include "quantise/graph/edits.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace hr::quantise {

static NameSet results_of(const GraphDef& graph) {
  NameSet results;
  for (const TensorSpec& output : graph.outputs) results.insert(output.name);
  for (const VariableDef& variable : graph.variables) {
    if (!variable.next.empty()) results.insert(variable.next);
  }
  return results;
}

bool is_op(const NodeDef& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::count(ops, node.op) > 0;
}

bool has_input(const NodeDef& node, size_t input) {
  return input < node.inputs.size() && !node.inputs[input].empty();
}

int64_t opset_of(const GraphDef& graph) {
  const auto found = graph.opsets.find("");
  return found == graph.opsets.end() ? 0 : found->second;
}

Uses::Uses(const GraphDef& graph) : results_(results_of(graph)) {
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& output : node.outputs) producers_[output] = &node;
    for (const std::string& input : reads_of(node)) readers_[input].push_back(&node);
  }
}

const NodeDef* Uses::producer(const std::string& value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : found->second;
}

const std::vector<const NodeDef*>& Uses::readers(const std::string& value) const {
  static const std::vector<const NodeDef*> kNone;
  const auto found = readers_.find(value);
  return found == readers_.end() ? kNone : found->second;
}

const NodeDef* Uses::only_reader(const std::string& value) const {
  return readers(value).size() == 1 && !is_result(value) ? readers(value)[0] : nullptr;
}

std::string NodeList::constant(const std::string& wanted_name, Tensor tensor) {
  return outermost_.add_tensor(wanted_name, std::move(tensor));
}

std::string NodeList::op(const std::string& type, Names inputs, const std::string& wanted_name,
                         Attributes attributes) {
  std::string output = outermost_.unique_name(wanted_name);
  add({.op = type, .inputs = std::move(inputs), .outputs = {output}, .attributes = std::move(attributes)});
  return output;
}

std::string NodeList::reduce(const std::string& type, const std::string& input, const Axes& axes) {
  const std::string name = input + "." + type;
  if (axes.empty()) return op("Identity", {input}, name);
  const int64_t first_opset_with_input = type == "ReduceSum" ? 13 : 18;
  if (opset_of(outermost_.graph()) < first_opset_with_input)
    return op(type, {input}, name, {{"axes", axes}, {"keepdims", 0}});
  return op(type, {input, constant(name + ".axes", Tensor::of(axes))}, name, {{"keepdims", 0}});
}

std::string NodeList::cast(const std::string& value, DType from, DType to) {
  return from == to ? value : op("Cast", {value}, value + ".cast", {{"to", onnx_code_of(to)}});
}

void remove_unused(GraphDef& graph) {
  NameSet needed = results_of(graph);
  const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
  std::vector<NodeDef> kept;
  for (NodeDef& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    for (auto& [attribute, subgraph] : node.subgraphs) {
      GraphDef pruned = *subgraph;
      remove_unused(pruned);
      subgraph = std::make_shared<GraphDef>(std::move(pruned));
    }
    for (const std::string& input : reads_of(node)) needed.insert(input);
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.weights, [&](const WeightDef& weight) { return !is_needed(weight.name); });
}

GraphDef with_outputs(GraphDef graph, const Names& values) {
  GraphIndex index(graph);
  graph.outputs.clear();
  graph.untyped.clear();
  // A value may be listed twice, or be an input.
  for (const std::string& value : values) {
    const std::string name = index.unique_name(value + ".output");
    index.add_node({.op = "Identity", .inputs = {value}, .outputs = {name}});
    graph.outputs.push_back({name});
    graph.untyped.insert(name);
  }
  remove_unused(graph);
  return graph;
}

}  // namespace hr::quantise
