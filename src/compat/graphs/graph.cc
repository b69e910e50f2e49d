// ge::Graph.
#include "graph/graph.h"

#include <map>

#include "compat/common/access.h"
#include "compat/graphs/graph_state.h"
#include "compat/graphs/snapshot.h"
#include "compat/graphs/translate.h"
#include "engine/output_shapes.h"
#include "formats/onnx.h"

namespace hr::compat {
namespace {

/// Keeps the operator alive for as long as the graph.
OperatorState* retain(GraphState& graph, const ge::Operator& handle) {
  OperatorState* state = &state_of(handle);
  graph.handles.push_back(Access::state(handle));
  return state;
}

OperatorList retain_all(GraphState& graph, const std::vector<ge::Operator>& handles) {
  OperatorList states;
  for (const ge::Operator& handle : handles) states.push_back(retain(graph, handle));
  return states;
}

/// Keeps a failure of `action` for AddGraph to report.
template <class Action>
void edit_graph(GraphState& graph, const char* call, const Action& action) {
  defer_errors(graph.deferred_error, call, [&] {
    if (graph.parsed)
      fail<InputError>("a graph that was read from a file cannot be rewired; use the parser's options");
    action();
  });
}

/// No ports means all of them.
void add_outputs(GraphState& graph, const ge::Operator& handle, std::vector<size_t> ports) {
  const OperatorState& state = state_of(handle);
  if (ports.empty()) {
    for (size_t port = 0; port < state.output_count; ++port) ports.push_back(port);
  }
  for (const size_t port : ports) {
    if (port >= state.output_count) fail<InputError>(describe(state), " has no output ", port);
    graph.outputs.push_back({retain(graph, handle), static_cast<uint32_t>(port)});
  }
}

OperatorList operators_in(const GraphState& graph) {
  OperatorList roots = with_consumers(graph.inputs);
  roots.insert(roots.end(), graph.targets.begin(), graph.targets.end());
  roots.insert(roots.end(), graph.added.begin(), graph.added.end());
  for (const OperatorState::Output& output : graph.outputs) roots.push_back(output.producer);
  return with_producers(roots);
}

GraphState deep_copy(GraphState graph) {
  const auto group = std::make_shared<OperatorGroup>();
  std::map<OperatorState*, OperatorState*> copy_of;
  std::vector<std::shared_ptr<OperatorState>> handles;
  for (OperatorState* original : operators_in(graph)) {
    handles.push_back(add_to_group(*original, group));
    handles.back()->consumers.clear();
    copy_of[original] = handles.back().get();
  }
  // Whatever still points to an original now points to its copy.
  for (const std::shared_ptr<OperatorState>& copy : handles) {
    for (auto& [name, output] : copy->inputs) output.producer = copy_of.at(output.producer);
    for (OperatorState*& control : copy->control_inputs) control = copy_of.at(control);
    for (OperatorState* producer : producers_of(*copy)) producer->consumers.push_back(copy.get());
  }
  for (OperatorList* list : {&graph.inputs, &graph.targets, &graph.added}) {
    for (OperatorState*& state : *list) state = copy_of.at(state);
  }
  for (OperatorState::Output& output : graph.outputs) output.producer = copy_of.at(output.producer);
  graph.handles = std::move(handles);
  return graph;
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::fail, hr::InputError;

Graph::Graph(const AscendString& name) : state_(std::make_shared<GraphState>(GraphState{text_of(name)})) {}

Graph& Graph::SetInputs(const std::vector<Operator>& inputs) {
  edit_graph(*state_, "SetInputs", [&] { state_->inputs = retain_all(*state_, inputs); });
  return *this;
}

Graph& Graph::SetOutputs(const std::vector<Operator>& outputs) {
  std::vector<std::pair<Operator, std::vector<size_t>>> with_all_ports;
  for (const Operator& output : outputs) with_all_ports.emplace_back(output, std::vector<size_t>());
  return SetOutputs(with_all_ports);
}

Graph& Graph::SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>>& outputs) {
  edit_graph(*state_, "SetOutputs", [&] {
    state_->outputs.clear();
    for (const auto& [handle, ports] : outputs) add_outputs(*state_, handle, ports);
    OperatorList producers;
    for (const OperatorState::Output& output : state_->outputs) producers.push_back(output.producer);
    for (OperatorState* needed : with_producers(producers)) needed->belongs_to_graph = true;
  });
  return *this;
}

Graph& Graph::SetTargets(const std::vector<Operator>& targets) {
  edit_graph(*state_, "SetTargets", [&] { state_->targets = retain_all(*state_, targets); });
  return *this;
}

graphStatus Graph::AddOp(const Operator& op) {
  return catch_errors("AddOp", [&] {
    if (state_->parsed) fail<InputError>("a graph that was read from a file takes no more operators");
    state_->added.push_back(retain(*state_, op));
  });
}

graphStatus Graph::GetName(AscendString& name) const {
  return catch_errors("GetName", [&] { name = state_->name; });
}

graphStatus Graph::FindOpByName(const AscendString& name, Operator& op) const {
  return catch_errors("FindOpByName", [&] {
    if (state_->parsed)
      fail_with_status(UNSUPPORTED, "a graph that was read from a file has no Operator objects");
    for (OperatorState* state : operators_in(*state_)) {
      if (state->name != text_of(name)) continue;
      Access::state(op) = {state->group.lock(), state};
      return;
    }
    fail<InputError>("the graph has no operator ", hr::quote(text_of(name)));
  });
}

std::vector<GNode> Graph::GetAllNodes() const {
  std::vector<GNode> nodes;
  catch_errors("GetAllNodes", [&] {
    for (const OperatorState* state : operators_in(*state_)) nodes.emplace_back(state->name, state->type);
    if (!state_->parsed) return;
    for (const hr::TensorSpec& input : state_->parsed->inputs) nodes.emplace_back(input.name, "Data");
    for (const hr::NodeDef& node : state_->parsed->nodes) nodes.emplace_back(node.name, node.op);
  });
  return nodes;
}

bool Graph::IsValid() const {
  return catch_errors("IsValid", [&] { snapshot_of(*this); }) == SUCCESS;
}

graphStatus Graph::CopyFrom(const Graph& other) {
  return catch_errors("CopyFrom", [&] {
    GraphState copy = deep_copy(*other.state_);
    if (!state_->name.empty()) copy.name = state_->name;
    state_ = std::make_shared<GraphState>(std::move(copy));
  });
}

graphStatus Graph::SaveToFile(const AscendString& path) const {
  return catch_errors("SaveToFile", [&] {
    if (state_->flow) fail_with_status(UNSUPPORTED, "a FlowGraph cannot be saved");
    const std::shared_ptr<const Snapshot> snapshot = snapshot_of(*this);
    hr::GraphDef graph = translate(*snapshot, complete_specs(declared_inputs(*snapshot)), {});
    if (!state_->name.empty()) graph.name = state_->name;
    hr::write_onnx(hr::with_output_shapes(std::move(graph)), text_of(path), /*external_data=*/false);
  });
}

}  // namespace ge
