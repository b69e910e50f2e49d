// Reading and changing a graph of ONNX operators.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/shape.h"
#include "graph/graph_index.h"

namespace hr::quantise {

using Floats = std::vector<float>;

/// Whether it is one of these operators of the standard.
bool is_op(const NodeDef& node, std::initializer_list<std::string_view> ops);
bool has_input(const NodeDef& node, size_t input);
int64_t opset_of(const GraphDef& graph);

/// Who makes and who reads each value of a graph, which must not change meanwhile.
class Uses {
 public:
  explicit Uses(const GraphDef& graph);

  /// Null for an input or a weight.
  const NodeDef* producer(const std::string& value) const;
  /// A node whose subgraph reads the value is among them.
  const std::vector<const NodeDef*>& readers(const std::string& value) const;
  /// Whether it is an output, or is assigned to a variable.
  bool is_result(const std::string& value) const { return results_.contains(value); }
  /// Null unless exactly one node needs the value.
  const NodeDef* only_reader(const std::string& value) const;

 private:
  std::unordered_map<std::string, const NodeDef*> producers_;
  std::unordered_map<std::string, std::vector<const NodeDef*>> readers_;
  NameSet results_;
};

/// The new nodes of a graph or a subgraph. New weights and names belong to the outermost graph.
class NodeList {
 public:
  explicit NodeList(GraphIndex& outermost) : outermost_(outermost) {}

  GraphIndex& outermost() const { return outermost_; }
  std::string constant(const std::string& wanted_name, Tensor tensor);
  /// Adds a node, and gives the name of its result.
  std::string op(const std::string& type, Names inputs, const std::string& wanted_name,
                 Attributes attributes = {});
  /// The same for a reduction, whose axes go where the graph's opset has them. It drops those axes.
  std::string reduce(const std::string& type, const std::string& input, const Axes& axes);
  /// Adds no node if the two types are the same.
  std::string cast(const std::string& value, DType from, DType to);
  void add(NodeDef node) { nodes_.push_back(std::move(node)); }
  /// Renames the result of the last node.
  void end_in(const std::string& name) { nodes_.back().outputs[0] = name; }
  std::vector<NodeDef> take() { return std::move(nodes_); }

 private:
  GraphIndex& outermost_;
  std::vector<NodeDef> nodes_;
};

/// Removes the nodes and weights that no output needs, in subgraphs too. The nodes must be sorted.
void remove_unused(GraphDef& graph);
/// The part of `graph` that gives these values.
GraphDef with_outputs(GraphDef graph, const Names& values);

}  // namespace hr::quantise
