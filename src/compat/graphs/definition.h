// What a program has said about its operators, process points and graphs.
#pragma once

#include <optional>

#include "compat/common/access.h"
#include "compat/common/hosted.h"
#include "compat/common/status.h"
#include "graph/graph_def.h"

namespace hr::compat {

struct Schema {
  struct Input {
    std::string name;
    enum Kind : uint8_t { kRequired, kOptional, kDynamic } kind;
  };
  struct Attribute {
    Attr initial;
    bool is_required;
  };
  std::vector<Input> inputs;
  std::string output;
  std::map<std::string, Attribute> attributes;
};

/// Null if there is no such operator.
const Schema* schema_of(const std::string& type);

struct Snapshot;

struct Point {
  ge::dflow::ProcessPointType type;
  std::string name, config;
  std::map<std::string, Attr> parameters;
  std::map<std::string, std::shared_ptr<Point>> closures;
  ge::dflow::GraphBuilder builder;
  /// What `builder` gave.
  std::shared_ptr<const Snapshot> graph;
  /// In place of a workspace.
  std::optional<HostedFunctions> hosted;
  std::string problem;
};

/// An operator without its wiring.
struct Definition {
  using Batching = std::variant<ge::dflow::CountBatch, ge::dflow::TimeBatch>;

  std::string name, type;
  std::map<std::string, Attr> attributes;
  std::map<std::string, ge::TensorDesc> input_descs;
  std::optional<ge::TensorDesc> output_desc;
  /// The size of its dynamic input, or the number of a FlowNode's inputs.
  uint32_t counted_inputs = 0, outputs = 1;
  std::string problem;

  std::shared_ptr<Point> point;
  /// By the node's ports: the process point's, where they were mapped.
  std::map<uint32_t, uint32_t> input_map, output_map;
  std::map<uint32_t, Batching> batching;

  bool is_flow() const { return type == "FlowData" || type == "FlowNode"; }
  bool is_data() const { return type == "Data" || type == "FlowData"; }
  /// In order. Those of a dynamic input and of a FlowNode are numbered.
  std::vector<std::string> input_names() const;
  /// What was set, or else the default. Null if there is neither.
  const Attr* find(const std::string& attribute) const;
};

/// `operator "conv1" (Conv2D)`
std::string describe(const Definition& definition);

struct Family;

struct OperatorState : Definition {
  using Pointer = OperatorState*;
  struct Source {
    Pointer target;
    uint32_t port;
  };

  std::map<std::string, Source> inputs;
  std::vector<Pointer> controls, readers;
  /// Some graph's outputs depend on it, so it is no loose end of another that shares an input.
  bool is_claimed = false;
  std::weak_ptr<Family> family;
};

/// Operators that were ever connected live and die together, since a program may keep any one of them.
struct Family {
  std::vector<std::unique_ptr<OperatorState>> members;
  /// Where the members have gone.
  std::shared_ptr<Family> larger;
};

/// A handle, which keeps the operator's whole family alive.
std::shared_ptr<OperatorState> add_operator(OperatorState state, const std::shared_ptr<Family>& family);

struct FlowSettings {
  uint32_t most_waiting = 0;
  int32_t timeout_ms = -1;
  bool drops_unpaired = false, catches = false, keeps_fetched_ids = false;
};

struct GraphState {
  std::string name, problem;
  std::vector<OperatorState::Pointer> inputs, targets, added;
  std::vector<OperatorState::Source> outputs;
  /// Keeps all of those alive.
  std::vector<std::shared_ptr<OperatorState>> handles;
  /// In place of operators.
  std::optional<GraphDef> parsed;
  std::optional<FlowSettings> flow;
};

/// A checked copy of a graph, which later changes to the original do not reach.
struct Snapshot {
  struct Link {
    size_t node;
    uint32_t port;
  };
  struct Node : Definition {
    std::map<std::string, Link> inputs;
    std::vector<size_t> controls;
  };

  /// Each after those that it reads, as far as a flow's cycles allow.
  std::vector<Node> nodes;
  std::vector<size_t> inputs;
  std::vector<Link> outputs;
  std::optional<GraphDef> parsed;
  std::optional<FlowSettings> flow;

  size_t input_count() const { return parsed ? parsed->inputs.size() : inputs.size(); }
  size_t output_count() const { return parsed ? parsed->outputs.size() : outputs.size(); }
};

/// These and all that they read, each after what it reads where there is no cycle.
std::vector<OperatorState::Pointer> with_sources(const std::vector<OperatorState::Pointer>& roots);
/// These and all that read them.
std::vector<OperatorState::Pointer> with_readers(std::vector<OperatorState::Pointer> roots);
/// Calls the builders of its process points. Throws Error, naming the first mistake.
std::shared_ptr<const Snapshot> snapshot_of(const ge::Graph& graph);
/// Throws InputError if it is empty.
OperatorState& state_of(const ge::Operator& handle);

/// Mistakes go to the operator itself. An empty one has nowhere to keep them, and cannot join a graph anyway.
template <class Action>
void change(const ge::Operator& handle, const char* call, const Action& action) {
  std::string unkept;
  deferring(handle.IsEmpty() ? unkept : state_of(handle).problem, call, [&] { action(state_of(handle)); });
}

}  // namespace hr::compat
