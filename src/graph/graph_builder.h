// Builds a GraphDef, node by node.
#pragma once

#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/graph_def.h"

namespace hr {

/// What stands behind the public Graph and Value.
class GraphBuilder : public std::enable_shared_from_this<GraphBuilder> {
 public:
  explicit GraphBuilder(GraphDef graph, std::shared_ptr<GraphBuilder> outer = nullptr);
  const GraphDef& graph() const { return graph_; }
  const GraphBuilder* outer() const { return outer_.get(); }

  static GraphBuilder& of(const Value& value) { return *value.graph_; }
  static GraphBuilder& of(const Graph& graph) { return *graph.builder_; }

  /// `wanted`, or a name like it if that is taken.
  std::string free_name(const std::string& wanted);
  /// Keeps new values from taking `name`.
  void reserve(const std::string& name) { outermost().names_.insert(name); }
  /// Undoes that, so that one value can get the name.
  void release(const std::string& name) { outermost().names_.erase(name); }
  /// Until the next call, nodes are named after `label`, in subgraphs too.
  void set_label(std::string label) { outermost().label_ = std::move(label); }

  Value input(TensorSpec spec);
  /// Does not copy its data.
  Value weight(WeightDef weight);
  Value constant(const Tensor& tensor, const std::string& name);
  Value variable(const std::string& name, const Tensor& initial);
  void assign(const Value& variable, const Value& value);
  std::vector<Value> op(NodeDef node, const std::vector<Value>& inputs, size_t outputs);
  /// The same value under another name, which its node gets too.
  Value alias(const Value& value, const std::string& name);
  void output(const Value& value, const std::string& name);

 private:
  Value new_value(std::string name, DType dtype);
  std::string unused_name(const std::string& stem);
  /// Whether `other` is this graph or encloses it.
  bool sees(const GraphBuilder* other) const { return other == this || (outer_ && outer_->sees(other)); }
  GraphBuilder& outermost() { return outer_ ? outer_->outermost() : *this; }
  void move_axes_to_input(NodeDef& node);
  std::vector<Value> add_outputs(NodeDef& node, const std::vector<Value>& inputs, size_t count);
  void expect_visible(const Value& value) const;

  GraphDef graph_;
  std::shared_ptr<GraphBuilder> outer_;
  /// The outermost graph keeps those of its subgraphs too.
  std::unordered_set<std::string> names_;
  std::unordered_set<std::string> output_names_;
  std::string label_;
};

}  // namespace hr
