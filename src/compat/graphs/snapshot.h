// The copy of a graph that a session keeps.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compat/graphs/graph_state.h"
#include "graph/graph.h"

namespace hr::compat {

/// A checked copy of a graph, which later changes to the original do not reach.
struct Snapshot {
  struct Output {
    size_t node;
    uint32_t port;
  };
  struct Node : OperatorDefinition {
    /// By the input's name.
    std::map<std::string, Output> inputs = {};
    std::vector<size_t> control_inputs = {};
  };

  /// Each after those that it reads, as far as a FlowGraph's cycles allow.
  std::vector<Node> nodes = {};
  /// The Data or FlowData nodes, in the inputs' order.
  std::vector<size_t> inputs = {};
  std::vector<Output> outputs = {};
  /// As in GraphState.
  std::optional<GraphDef> parsed = {};
  std::optional<FlowSettings> flow = {};

  size_t input_count() const { return parsed ? parsed->inputs.size() : inputs.size(); }
  size_t output_count() const { return parsed ? parsed->outputs.size() : outputs.size(); }
};

/// Calls the builders of the graph's process points. Throws Error, naming the first mistake.
std::shared_ptr<const Snapshot> snapshot_of(const ge::Graph& graph);

}  // namespace hr::compat
