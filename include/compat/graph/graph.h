#pragma once

#include "graph/ops.h"

namespace hr {
namespace compat {
struct GraphState;
}
}  // namespace hr

namespace ge {

/// An operator of a graph, to look at.
class GNode {
 public:
  GNode(AscendString name, AscendString type) : name_(std::move(name)), type_(std::move(type)) {}
  graphStatus GetName(AscendString& name) const {
    name = name_;
    return GRAPH_SUCCESS;
  }
  graphStatus GetType(AscendString& type) const {
    type = type_;
    return GRAPH_SUCCESS;
  }

 private:
  AscendString name_, type_;
};

/// Copies refer to the same graph. A mistake in a call that returns no status fails `AddGraph`.
class HR_API Graph {
 public:
  Graph() : Graph("") {}
  explicit Graph(const AscendString& name);
  // There is no move, so that no graph is ever without a state.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  /// Input i goes to the Data whose `index` is i. If none has one, they count in this order.
  Graph& SetInputs(const std::vector<Operator>& inputs);
  /// By default, the operators that nothing reads.
  Graph& SetOutputs(const std::vector<Operator>& outputs);
  Graph& SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>>& outputs);
  Graph& SetOutputs(std::initializer_list<Operator> outputs) {
    return SetOutputs(std::vector<Operator>(outputs));
  }
  /// They are run, but not returned.
  Graph& SetTargets(const std::vector<Operator>& targets);
  graphStatus AddOp(const Operator& op);

  graphStatus GetName(AscendString& name) const;
  graphStatus FindOpByName(const AscendString& name, Operator& op) const;
  std::vector<GNode> GetAllNodes() const;
  /// The same, since no operator has a subgraph.
  std::vector<GNode> GetDirectNode() const { return GetAllNodes(); }
  bool IsValid() const;
  graphStatus CopyFrom(const Graph& other);
  /// The file is an ONNX model.
  graphStatus SaveToFile(const AscendString& path) const;
  graphStatus LoadFromFile(const AscendString& path);

 private:
  friend struct hr::compat::Access;
  std::shared_ptr<hr::compat::GraphState> state_;
};

}  // namespace ge
