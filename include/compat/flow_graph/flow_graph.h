#pragma once

#include "flow_graph/flow_attr.h"
#include "flow_graph/process_point.h"
#include "ge/ge_api.h"

namespace ge {
namespace dflow {

class HR_API FlowOperator : public Operator {
 protected:
  FlowOperator(const AscendString& name, const AscendString& type, uint32_t inputs, uint32_t outputs);
};

class HR_API FlowData : public FlowOperator {
 public:
  FlowData(const AscendString& name, int64_t index) : FlowOperator(name, "FlowData", 0, 1) {
    SetAttr("index", index);
  }
};

class HR_API FlowNode : public FlowOperator {
 public:
  FlowNode(const AscendString& name, uint32_t inputs, uint32_t outputs)
      : FlowOperator(name, "FlowNode", inputs, outputs) {}

  FlowNode& SetInput(uint32_t input, const FlowOperator& source, uint32_t output = 0) {
    Operator::SetInput(input, source, output);
    return *this;
  }
  /// A node has one process point. Its ports are the node's in order, unless they are mapped.
  FlowNode& AddPp(const ProcessPoint& point);
  FlowNode& MapInput(uint32_t node_input, const ProcessPoint& point, uint32_t point_input,
                     const std::vector<DataFlowInputAttr>& attributes = {});
  FlowNode& MapOutput(uint32_t node_output, const ProcessPoint& point, uint32_t point_output);
  /// A message goes by the balance config that it was sent with, whether its nodes are marked or not.
  FlowNode& SetBalanceScatter() {
    SetAttr("_balance_scatter", true);
    return *this;
  }
  FlowNode& SetBalanceGather() {
    SetAttr("_balance_gather", true);
    return *this;
  }
};

/// Copies refer to the same graph.
class HR_API FlowGraph {
 public:
  explicit FlowGraph(const AscendString& name);

  FlowGraph& SetInputs(const std::vector<FlowOperator>& inputs) {
    graph_.SetInputs({inputs.begin(), inputs.end()});
    return *this;
  }
  FlowGraph& SetOutputs(const std::vector<FlowOperator>& outputs) {
    graph_.SetOutputs(std::vector<Operator>(outputs.begin(), outputs.end()));
    return *this;
  }
  FlowGraph& SetOutputs(const std::vector<std::pair<FlowOperator, std::vector<size_t>>>& outputs) {
    graph_.SetOutputs(std::vector<std::pair<Operator, std::vector<size_t>>>(outputs.begin(), outputs.end()));
    return *this;
  }
  FlowGraph& SetOutputs(std::initializer_list<FlowOperator> outputs) {
    return SetOutputs(std::vector<FlowOperator>(outputs));
  }
  /// Pairs messages by transaction id instead of by order, unless `most_waiting` is 0.
  FlowGraph& SetInputsAlignAttrs(uint32_t most_waiting, int32_t timeout_ms, bool drops_unpaired = false);
  /// Whether the other functions hear of an exception that one raises.
  FlowGraph& SetExceptionCatch(bool catches);
  /// Whether a feed keeps an id that a fetch wrote. Any node may give any number of messages without it.
  FlowGraph& SetContainsNMappingNode(bool contains);
  /// Has no effect: builders always run one after another.
  void SetGraphPpBuilderAsync(bool) {}

  const char* GetName() const;
  const Graph& ToGeGraph() const;

 private:
  Graph graph_;
};

inline Status DFlowInitialize(const hr::compat::OptionMap& options) { return GEInitialize(options); }
inline Status DFlowFinalize() { return GEFinalize(); }

class DFlowSession : public Session {
 public:
  using Session::Session;
  Status AddGraph(uint32_t id, const FlowGraph& graph, const hr::compat::OptionMap& options = {}) {
    return Session::AddGraph(id, graph.ToGeGraph(), options);
  }
};

}  // namespace dflow
}  // namespace ge
