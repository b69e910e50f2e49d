#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph_def.h"
#include "graph/graph_index.h"

namespace hr::train {

/// Where each of a graph's values comes from, and where it goes.
class ValueFlow {
 public:
  /// The stored floating-point tensor that a value is, or is a part of.
  struct Origin {
    const WeightDef* stored;
    /// The data picks its rows, as from an embedding.
    bool is_looked_up = false;
  };
  using InputTest = std::function<bool(const NodeDef& node, size_t input)>;
  using NodeTest = std::function<bool(const NodeDef& node)>;

  /// The graph must be sorted, and must outlive it.
  explicit ValueFlow(const GraphDef& graph);

  /// Those that an output needs. Each Add, Sub, Mul and Div has two inputs, and any other has at least one.
  const std::vector<NodeDef>& nodes() const { return nodes_; }
  /// Null if the value is computed.
  const Origin* origin_of(const std::string& value) const;

  /// It depends on no data, apart from the data's shape.
  bool is_fixed(const std::string& value) const { return fixed_.contains(value); }
  bool is_stored_scalar(const std::string& value) const;
  /// It is the result of a linear layer that has weights.
  bool is_projection(const std::string& value) const { return projections_.contains(value); }
  /// It is data that has passed a linear layer or an embedding.
  bool is_hidden_state(const std::string& value) const { return hidden_states_.contains(value); }
  /// It is fixed, and is computed from the square root of more than a scalar.
  bool is_from_fixed_root(const std::string& value) const { return from_fixed_roots_.contains(value); }
  /// Whether the node multiplies or divides that input by something fixed.
  bool scales_by_fixed(const NodeDef& node, size_t input) const;

  /// The inputs for which `is_goal` holds, and all values that become one of them by being rearranged, or
  /// through the nodes for which `passes_through` holds.
  NameSet leading_to(const InputTest& is_goal, const NodeTest& passes_through = {}) const;

 private:
  void follow(const NodeDef& node);

  std::vector<NodeDef> nodes_;
  std::unordered_map<std::string, Origin> origins_;
  NameSet fixed_;
  NameSet projections_;
  NameSet hidden_states_;
  NameSet from_fixed_roots_;
};

}  // namespace hr::train
