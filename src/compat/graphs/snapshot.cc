#include "compat/graphs/snapshot.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compat/common/access.h"
#include "compat/graphs/schema.h"

namespace hr::compat {
namespace {

constexpr int kMaxNesting = 16;

/// Each operator's place among a snapshot's nodes.
using NodeIndexes = std::map<OperatorState*, size_t>;

bool is_known_attribute(const OperatorSchema* schema, const std::string& name) {
  if (schema != nullptr) return schema->attributes.contains(name);
  return name == "index" || name.starts_with("_flow_attr") || name.starts_with("_balance_");
}

bool is_optional_input(const OperatorSchema* schema, const std::string& name) {
  if (schema == nullptr) return false;
  return std::ranges::any_of(schema->inputs, [&](const OperatorSchema::Input& input) {
    return input.name == name && input.kind == OperatorSchema::Input::kOptional;
  });
}

void check_attributes(const OperatorState& state, const OperatorSchema* schema) {
  for (const auto& [name, value] : state.attributes) {
    if (!is_known_attribute(schema, name))
      warn_once(
          join("attribute ", quote(name), " of ", printable(state.type), " is unknown, and has no effect"));
  }
  if (schema == nullptr) return;
  for (const auto& [name, attribute] : schema->attributes) {
    if (attribute.is_required && !state.attributes.contains(name))
      fail<ModelError>("it needs the attribute ", quote(name));
  }
}

void check_operator(const OperatorState& state, const GraphState& graph) {
  if (graph.flow && !state.is_flow())
    fail<ModelError>("it cannot be part of a FlowGraph; wrap its graph in a GraphPp");
  if (!graph.flow && state.is_flow()) fail<ModelError>("it cannot be part of a Graph");
  const OperatorSchema* schema = schema_of(state.type);
  if (schema == nullptr && !graph.flow)
    fail<ModelError>("its type is not supported; graph/ops.inc lists those that are");
  if (!state.deferred_error.empty()) fail<ModelError>(state.deferred_error);
  for (const std::string& name : state.input_names()) {
    if (!state.inputs.contains(name) && !is_optional_input(schema, name))
      fail<ModelError>("its input ", quote(name), " is not connected");
  }
  if (state.type == "FlowNode" && !state.point) fail<ModelError>("it has no process point; call AddPp");
  check_attributes(state, schema);
}

/// Counts how deep this thread is in process points. A builder may take a snapshot itself, so no parameter
/// could.
class NestingGuard {
 public:
  NestingGuard() {
    if (depth_ == kMaxNesting) fail<ModelError>("process points are nested more than ", kMaxNesting, " deep");
    ++depth_;
  }
  ~NestingGuard() { --depth_; }
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;

 private:
  static inline thread_local int depth_ = 0;
};

// The original keeps what its builder gave, so that each builder is called once.
std::shared_ptr<ProcessPointState> build_and_copy(ProcessPointState& point) {
  const NestingGuard guard;
  if (point.builder) {
    const ge::dflow::GraphBuilder builder = std::exchange(point.builder, nullptr);
    defer_errors(point.deferred_error, "its builder", [&] { point.graph = snapshot_of(builder()); });
  }
  if (!point.deferred_error.empty())
    fail<ModelError>("process point ", quote(point.name), ": ", point.deferred_error);
  const bool wants_flow = point.type == ge::dflow::ProcessPointType::FLOW_GRAPH;
  if (point.graph && point.graph->flow.has_value() != wants_flow)
    fail<ModelError>("GraphPp ", quote(point.name), " is given a FlowGraph; use a FlowGraphPp");
  auto copy = std::make_shared<ProcessPointState>(point);
  for (auto& [key, closure] : copy->closures) closure = build_and_copy(*closure);
  return copy;
}

/// Then its outputs are the operators that nothing reads.
bool has_default_outputs(const GraphState& graph) {
  return graph.outputs.empty() && graph.targets.empty() && !graph.flow;
}

/// Each after its producers.
OperatorList operators_to_run(const GraphState& graph) {
  OperatorList roots = graph.inputs;
  if (has_default_outputs(graph)) roots.insert(roots.end(), graph.added.begin(), graph.added.end());
  // Here an operator counts even if no output depends on it.
  if (has_default_outputs(graph) || graph.flow) {
    for (OperatorState* consumer : with_consumers(roots)) {
      if (!consumer->belongs_to_graph) roots.push_back(consumer);
    }
  }
  for (const OperatorState::Output& output : graph.outputs) roots.push_back(output.producer);
  roots.insert(roots.end(), graph.targets.begin(), graph.targets.end());
  return with_producers(roots);
}

Snapshot::Node copy_node(const OperatorState& state, const NodeIndexes& indexes) {
  Snapshot::Node node = {state};
  if (state.point) node.point = build_and_copy(*state.point);
  for (const auto& [name, output] : state.inputs)
    node.inputs[name] = {indexes.at(output.producer), output.port};
  for (OperatorState* control : state.control_inputs) node.control_inputs.push_back(indexes.at(control));
  return node;
}

std::vector<Snapshot::Node> copy_nodes(const GraphState& graph, const OperatorList& operators,
                                       const NodeIndexes& indexes) {
  std::vector<Snapshot::Node> nodes;
  std::set<std::string> names;
  for (const OperatorState* state : operators) {
    try {
      check_operator(*state, graph);
      if (names.contains(state->name)) fail<ModelError>("another has the same name; give each its own");
      names.insert(state->name);
      for (OperatorState* producer : producers_of(*state)) {
        const bool comes_later = indexes.at(producer) >= nodes.size();
        if (comes_later && !graph.flow) fail<ModelError>("it is part of a cycle");
      }
      nodes.push_back(copy_node(*state, indexes));
    } catch (const Error&) {
      rethrow_at(describe(*state));
    }
  }
  return nodes;
}

/// By their attribute "index", or without one by their place in SetInputs.
OperatorList inputs_in_order(const GraphState& graph, const OperatorList& operators) {
  OperatorList listed;
  for (OperatorState* input : graph.inputs) {
    if (input->is_data() && std::ranges::count(listed, input) == 0) listed.push_back(input);
  }
  const auto index_of = [&](const OperatorState* data) -> int64_t {
    const auto set = data->attributes.find("index");
    if (set != data->attributes.end() && std::holds_alternative<int64_t>(set->second))
      return std::get<int64_t>(set->second);
    return std::ranges::find(listed, data) - listed.begin();
  };

  OperatorList inputs;
  for (OperatorState* state : operators) {
    if (state->is_data()) inputs.push_back(state);
  }
  std::ranges::sort(inputs, {}, index_of);
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (index_of(inputs[i]) != i)
      fail<ModelError>(describe(*inputs[i]), " has the index ", index_of(inputs[i]), ", but the graph's ",
                       count_of(inputs.size(), "input"), " must have the indexes 0 to ", inputs.size() - 1,
                       ", each once");
  }
  return inputs;
}

std::vector<Snapshot::Output> unread_outputs(const OperatorList& operators, const NodeIndexes& indexes) {
  std::vector<bool> is_read(operators.size());
  for (const OperatorState* state : operators) {
    for (OperatorState* producer : producers_of(*state)) is_read[indexes.at(producer)] = true;
  }
  std::vector<Snapshot::Output> outputs;
  for (size_t node = 0; node < operators.size(); ++node) {
    if (!is_read[node]) outputs.push_back({.node = node, .port = 0});
  }
  return outputs;
}

}  // namespace

std::shared_ptr<const Snapshot> snapshot_of(const ge::Graph& handle) {
  const GraphState& graph = *Access::state(handle);
  if (!graph.deferred_error.empty())
    fail<ModelError>("graph ", quote(graph.name), ": ", graph.deferred_error);
  const auto snapshot = std::make_shared<Snapshot>();
  snapshot->parsed = graph.parsed;
  snapshot->flow = graph.flow;
  if (graph.parsed) return snapshot;

  const OperatorList operators = operators_to_run(graph);
  if (operators.empty())
    fail<ModelError>("graph ", quote(graph.name), " is empty; call SetInputs and SetOutputs");
  NodeIndexes indexes;
  for (size_t i = 0; i < operators.size(); ++i) indexes[operators[i]] = i;

  snapshot->nodes = copy_nodes(graph, operators, indexes);
  for (OperatorState* input : inputs_in_order(graph, operators))
    snapshot->inputs.push_back(indexes.at(input));
  for (const OperatorState::Output& output : graph.outputs)
    snapshot->outputs.push_back({indexes.at(output.producer), output.port});
  if (has_default_outputs(graph)) snapshot->outputs = unread_outputs(operators, indexes);
  return snapshot;
}

}  // namespace hr::compat
