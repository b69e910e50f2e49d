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
  explicit GraphBuilder(GraphDef graph);
  const GraphDef& graph() const { return graph_; }

  Value input(const std::string& name, DType dtype, std::vector<Dim> shape);
  Value constant(const Tensor& tensor, const std::string& name);
  std::vector<Value> op(NodeDef node, const std::vector<Value>& inputs, size_t outputs);
  void output(const Value& value, const std::string& name);

 private:
  Value new_value(std::string name, DType dtype);
  std::string unused_name(const std::string& stem);
  void expect_own(const Value& value) const;

  GraphDef graph_;
  std::unordered_set<std::string> names_;
};

/// The element type of one of a node's outputs. Sizes are left to lowering, which also checks this.
DType result_dtype(const NodeDef& node, const std::vector<Value>& inputs, size_t output);

}  // namespace hr
