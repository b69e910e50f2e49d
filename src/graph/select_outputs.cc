#include "graph/select_outputs.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "graph/graph_index.h"
#include "graph/result_type.h"

namespace hr {
namespace {

using SpecsByName = std::unordered_map<std::string, TensorSpec>;

// Of every value. The nodes must be sorted.
SpecsByName infer_specs(const GraphDef& graph) {
  SpecsByName specs;
  for (const TensorSpec& input : graph.inputs) specs[input.name] = input;
  for (const WeightDef& weight : graph.weights) specs[weight.name].dtype = weight.dtype();
  for (const VariableDef& variable : graph.variables) specs[variable.name].dtype = variable.initial.dtype();
  for (const NodeDef& node : graph.nodes) {
    InputTypes inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(specs.contains(name) ? std::optional(specs[name].dtype) : std::nullopt);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) specs[node.outputs[i]] = result_type(node, inputs, i);
    }
  }
  return specs;
}

// TensorFlow's users write "pool:0" for the value that is named "pool".
void add_names_with_ports(GraphDef& graph, SpecsByName& specs, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::string stem = name.substr(0, name.rfind(':'));
    if (specs.contains(name) || !name.ends_with(":0") || !specs.contains(stem)) continue;
    graph.nodes.push_back({.op = "Identity", .inputs = {stem}, .outputs = {name}});
    specs[name] = specs.at(stem);
  }
}

void drop_unneeded(GraphDef& graph) {
  NameSet needed;
  for (const TensorSpec& output : graph.outputs) needed.insert(output.name);
  for (const VariableDef& variable : graph.variables) needed.insert(variable.next);
  const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
  std::vector<NodeDef> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    for (std::string& name : reads_of(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  const auto is_unneeded = [&](const auto& named) { return !is_needed(named.name); };
  std::erase_if(graph.inputs, is_unneeded);
  std::erase_if(graph.weights, is_unneeded);
  std::erase_if(graph.overridable, is_unneeded);
  for (const auto& [problem, values] : graph.needing_unsupported) {
    if (std::ranges::none_of(values, is_needed)) std::erase(graph.unsupported, problem);
  }
}

}  // namespace

GraphDef select_outputs(GraphDef graph, const std::vector<std::string>& names) {
  sort_nodes(graph);
  SpecsByName specs = infer_specs(graph);
  add_names_with_ports(graph, specs, names);
  Names declared;
  for (const TensorSpec& output : std::exchange(graph.outputs, {})) {
    specs[output.name] = output;
    declared.push_back(output.name);
  }
  NameSet chosen;
  for (const std::string& name : names) {
    if (!specs.contains(name))
      fail<InputError>("the model has no value named ", quote(name), "; its outputs are ",
                       quote_all(declared));
    if (!chosen.insert(name).second) fail<InputError>("output ", quote(name), " is chosen twice");
    graph.outputs.push_back(specs[name]);
    graph.outputs.back().name = name;
    // An inner value's type is only inferred, so lowering has the last word.
    if (std::ranges::count(declared, name) == 0) graph.untyped.insert(name);
  }
  drop_unneeded(graph);
  graph.flatbuffer.reset();
  return graph;
}

}  // namespace hr
