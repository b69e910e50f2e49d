#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph_def.h"

namespace hr {

using Names = std::vector<std::string>;
using NameSet = std::unordered_set<std::string>;

/// The node's inputs, followed by the outer values that its subgraphs read.
Names reads_of(const NodeDef& node);

/// Finds a graph's weights and nodes by name in constant time. It stays valid while weights and nodes are
/// only added, and only through it.
class GraphIndex {
 public:
  explicit GraphIndex(GraphDef& graph);

  GraphDef& graph() const { return graph_; }
  /// Null if there is none. Adding a weight invalidates the pointer.
  WeightDef* find_weight(const std::string& name) const;
  /// The node that has this output, or null. Adding a node invalidates the pointer.
  const NodeDef* find_producer(const std::string& name) const;

  /// `wanted`, or else the first of `wanted_2`, `wanted_3`... that no value has. It is then taken.
  std::string unique_name(const std::string& wanted);
  void add_weight(WeightDef weight);
  /// Adds a weight under a unique name, and returns that name.
  std::string add_tensor(const std::string& wanted_name, Tensor tensor);
  void add_node(NodeDef node);

 private:
  GraphDef& graph_;
  std::unordered_map<std::string, size_t> weights_;
  std::unordered_map<std::string, size_t> producers_;
  NameSet taken_names_;
  std::unordered_map<std::string, int> last_suffixes_;
};

}  // namespace hr
