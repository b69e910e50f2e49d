// What stands behind a ge::Operator and a ProcessPoint while a program builds its graph.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compat/common/attributes.h"
#include "compat/common/status.h"
#include "compat/graphs/hosted_functions.h"
#include "flow_graph/flow_attr.h"

namespace hr::compat {

inline constexpr uint32_t kMaxPorts = UINT16_MAX;

struct Snapshot;

struct ProcessPointState {
  ge::dflow::ProcessPointType type;
  std::string name;
  /// The path of its compile config, if it has one.
  std::string config = {};
  std::map<std::string, Attr> parameters = {};
  std::map<std::string, std::shared_ptr<ProcessPointState>> closures = {};
  /// Null once it has been called.
  ge::dflow::GraphBuilder builder = {};
  /// What `builder` gave.
  std::shared_ptr<const Snapshot> graph = {};
  std::optional<HostedFunctions> hosted = {};
  std::string deferred_error = {};
};

using Batching = std::variant<ge::dflow::CountBatch, ge::dflow::TimeBatch>;

/// An operator without its edges. FlowData and FlowNode are operators too.
struct OperatorDefinition {
  std::string name;
  std::string type;
  std::map<std::string, Attr> attributes;
  std::map<std::string, ge::TensorDesc> input_descs;
  std::optional<ge::TensorDesc> output_desc;
  /// The size of its dynamic input. All inputs of a FlowNode are one dynamic input.
  uint32_t dynamic_input_count = 0;
  uint32_t output_count = 1;
  std::string deferred_error;

  /// Only a FlowNode has the rest.
  std::shared_ptr<ProcessPointState> point;
  /// From the node's ports to the process point's, for those that were mapped.
  std::map<uint32_t, uint32_t> input_map;
  std::map<uint32_t, uint32_t> output_map;
  /// By the node's input.
  std::map<uint32_t, Batching> batching;

  bool is_flow() const { return type == "FlowData" || type == "FlowNode"; }
  bool is_data() const { return type == "Data" || type == "FlowData"; }
  /// In order. Those of a FlowNode are "0", "1" and so on.
  std::vector<std::string> input_names() const;
  /// What was set, or else the default. Null if there is neither.
  const Attr* find_attribute(const std::string& attribute) const;
};

/// `operator "conv1" (Conv2D)`
std::string describe(const OperatorDefinition& definition);

struct OperatorGroup;

struct OperatorState : OperatorDefinition {
  struct Output {
    OperatorState* producer;
    uint32_t port;
  };

  /// By the input's name.
  std::map<std::string, Output> inputs;
  std::vector<OperatorState*> control_inputs;
  /// It may have some that have been connected to something else since.
  std::vector<OperatorState*> consumers;
  /// Some graph's outputs depend on it, so another graph that shares an input does not take it for a loose
  /// end.
  bool belongs_to_graph = false;
  std::weak_ptr<OperatorGroup> group;
};

using OperatorList = std::vector<OperatorState*>;

/// Owns operators that were ever connected. They live and die together, since a program may keep a handle to
/// any one of them, and edges go both ways.
struct OperatorGroup {
  std::vector<std::unique_ptr<OperatorState>> members;
  /// Where the members have gone, if this group was merged into another.
  std::shared_ptr<OperatorGroup> merged_into;
};

/// Gives a handle, which keeps the whole group alive.
std::shared_ptr<OperatorState> add_to_group(OperatorState state, const std::shared_ptr<OperatorGroup>& group);
/// Notes the edge at its producer, and merges the two groups.
void add_consumer(OperatorState& producer, OperatorState& consumer);

/// Through its inputs and its control inputs.
OperatorList producers_of(const OperatorState& state);
/// `roots` and all that they read, each after its producers where there is no cycle.
OperatorList with_producers(const OperatorList& roots);
/// `roots` and all that read them.
OperatorList with_consumers(OperatorList roots);

/// Throws InputError if the handle is empty.
OperatorState& state_of(const ge::Operator& handle);

/// Calls `action` on the operator's state, and keeps a failure there for AddGraph to report. An empty handle
/// has nowhere to keep one, and cannot join a graph anyway.
template <class Action>
void edit_operator(const ge::Operator& handle, const char* call, const Action& action) {
  std::string discarded;
  std::string& error = handle.IsEmpty() ? discarded : state_of(handle).deferred_error;
  defer_errors(error, call, [&] { action(state_of(handle)); });
}

}  // namespace hr::compat
