#include "graph/graph_index.h"

#include <utility>

#include "base/text.h"

namespace hr {

// A subgraph sees the outer graph's values, so those may not take one of its names.
static void add_nested_names(const GraphDef& graph, NameSet& names) {
  for (const NodeDef& outer : graph.nodes) {
    for (const auto& [attribute, subgraph] : outer.subgraphs) {
      for (const TensorSpec& input : subgraph->inputs) names.insert(input.name);
      for (const WeightDef& weight : subgraph->weights) names.insert(weight.name);
      for (const NodeDef& node : subgraph->nodes) names.insert(node.outputs.begin(), node.outputs.end());
      add_nested_names(*subgraph, names);
    }
  }
}

Names reads_of(const NodeDef& node) {
  Names names = node.inputs;
  for (const auto& [attribute, subgraph] : node.subgraphs) {
    GraphDef copy = *subgraph;
    const std::set<std::string> outer_values = sort_nodes(copy);
    names.insert(names.end(), outer_values.begin(), outer_values.end());
  }
  return names;
}

GraphIndex::GraphIndex(GraphDef& graph) : graph_(graph) {
  for (const TensorSpec& input : graph.inputs) taken_names_.insert(input.name);
  for (const VariableDef& variable : graph.variables) taken_names_.insert(variable.name);
  add_nested_names(graph, taken_names_);
  for (size_t i = 0; i < graph.weights.size(); ++i) weights_.emplace(graph.weights[i].name, i);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) producers_.emplace(output, i);
  }
}

WeightDef* GraphIndex::find_weight(const std::string& name) const {
  const auto found = weights_.find(name);
  return found == weights_.end() ? nullptr : &graph_.weights[found->second];
}

const NodeDef* GraphIndex::find_producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? nullptr : &graph_.nodes[found->second];
}

std::string GraphIndex::unique_name(const std::string& wanted) {
  int& suffix = last_suffixes_[wanted];
  while (true) {
    ++suffix;
    std::string name = suffix == 1 ? wanted : join(wanted, "_", suffix);
    if (weights_.contains(name) || producers_.contains(name) || taken_names_.contains(name)) continue;
    taken_names_.insert(name);
    return name;
  }
}

void GraphIndex::add_weight(WeightDef weight) {
  weights_.emplace(weight.name, graph_.weights.size());
  graph_.weights.push_back(std::move(weight));
}

std::string GraphIndex::add_tensor(const std::string& wanted_name, Tensor tensor) {
  std::string name = unique_name(wanted_name);
  add_weight({.name = name, .tensor = std::move(tensor)});
  return name;
}

void GraphIndex::add_node(NodeDef node) {
  for (const std::string& output : node.outputs) producers_[output] = graph_.nodes.size();
  graph_.nodes.push_back(std::move(node));
}

}  // namespace hr
