// What stands behind a ge::Graph and a FlowGraph while a program builds it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compat/graphs/operator_state.h"
#include "graph/graph_def.h"

namespace hr::compat {

/// What the setters of a FlowGraph have said.
struct FlowSettings {
  /// Above 0, messages are paired by transaction id, and this many may wait for their partners.
  uint32_t max_waiting = 0;
  /// How long one may wait for them, or -1.
  int32_t timeout_ms = -1;
  bool drops_unpaired = false;
  /// Whether the other functions hear of an exception that one raises.
  bool catches_exceptions = false;
  /// Whether a feed keeps an id that a fetch wrote.
  bool keeps_fetched_ids = false;
};

struct GraphState {
  std::string name;
  OperatorList inputs = {};
  std::vector<OperatorState::Output> outputs = {};
  OperatorList targets = {};
  /// By AddOp.
  OperatorList added = {};
  /// Keeps all of those alive.
  std::vector<std::shared_ptr<OperatorState>> handles = {};
  /// A graph that was read from a file has this, and no operators.
  std::optional<GraphDef> parsed = {};
  /// Only a FlowGraph has this.
  std::optional<FlowSettings> flow = {};
  std::string deferred_error = {};
};

}  // namespace hr::compat
