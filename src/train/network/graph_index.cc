#include "train/network/graph_index.h"

#include <utility>

#include "base/text.h"

namespace hr::train {

GraphIndex::GraphIndex(GraphDef& graph) : graph_(graph) {
  for (const TensorSpec& input : graph.inputs) taken_names_.insert(input.name);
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

}  // namespace hr::train
