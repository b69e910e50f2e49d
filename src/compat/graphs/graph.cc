// ge::Graph, and the ONNX files that fill one.
#include <algorithm>

#include "compat/common/options.h"
#include "compat/graphs/translate.h"
#include "engine/output_shapes.h"
#include "formats/onnx.h"
#include "graph/graph_builder.h"
#include "parser/onnx_parser.h"

namespace hr::compat {
namespace {

using Pointers = std::vector<OperatorState::Pointer>;

OperatorState* take_in(GraphState& graph, const ge::Operator& handle) {
  return graph.handles.emplace_back(Access::state(handle), &state_of(handle)).get();
}

Pointers take_in(GraphState& graph, const std::vector<ge::Operator>& handles) {
  Pointers states;
  for (const ge::Operator& handle : handles) states.push_back(take_in(graph, handle));
  return states;
}

template <class Action>
void change(GraphState& graph, const char* call, const Action& action) {
  deferring(graph.problem, call, [&] {
    if (graph.parsed)
      fail<InputError>("a graph that was read from a file cannot be rewired; use the parser's options");
    action();
  });
}

Pointers operators_in(const GraphState& graph) {
  Pointers roots = with_readers(graph.inputs);
  for (const Pointers* more : {&graph.targets, &graph.added})
    roots.insert(roots.end(), more->begin(), more->end());
  for (const OperatorState::Source& output : graph.outputs) roots.push_back(output.target);
  return with_sources(roots);
}

GraphState deep_copy(GraphState graph) {
  std::map<OperatorState::Pointer, OperatorState::Pointer> copies;
  const auto family = std::make_shared<Family>();
  std::shared_ptr<OperatorState> any;
  for (OperatorState* original : operators_in(graph))
    copies[original] = (any = add_operator(*original, family)).get();
  for (const auto& [original, copy] : copies) copy->readers.clear();
  for (const auto& [original, copy] : copies) {
    for (auto& [name, source] : copy->inputs)
      (source.target = copies.at(source.target))->readers.push_back(copy);
    for (auto& control : copy->controls) (control = copies.at(control))->readers.push_back(copy);
  }
  graph.handles = {any};
  for (Pointers* list : {&graph.inputs, &graph.targets, &graph.added}) {
    for (auto& state : *list) state = copies.at(state);
  }
  for (OperatorState::Source& output : graph.outputs) output.target = copies.at(output.target);
  return graph;
}

// Each entry is "node:index", or the name of a value.
void choose_outputs(GraphDef& graph, const std::string& text) {
  graph.outputs.clear(), graph.untyped.clear();
  for (const std::string& entry : split(text, ';')) {
    const auto outputs_named = [&](const NodeDef& node, size_t i) {
      return node.outputs[i] == entry || join(node.name, ":", i) == entry;
    };
    std::string value;
    for (const NodeDef& node : graph.nodes) {
      for (size_t i = 0; i < node.outputs.size(); ++i)
        value = outputs_named(node, i) ? node.outputs[i] : value;
    }
    if (value.empty()) fail<InputError>(quote(entry), " is neither a value of the model nor like node:0");
    graph.outputs.push_back({value}), graph.untyped.insert(value);
  }
}

void reshape_inputs(GraphDef& graph, const std::string& text) {
  for (const auto& [name, shape] : parse_shapes(text)) {
    if (const TensorSpec& input = input_named(graph.inputs, name);
        input.shape && input.shape->size() != shape.size())
      fail<InputError>("input ", quote(name), " is ", describe(input), ", so it cannot have the shape ",
                       shape);
  }
  set_shapes(graph.inputs, text);
}

void order_inputs(GraphDef& graph, const std::vector<std::string>& names) {
  if (names.size() != graph.inputs.size())
    fail<InputError>("it has ", count_of(names.size(), "name"), " for ",
                     count_of(graph.inputs.size(), "input"));
  for (size_t i = 0; i < names.size(); ++i) {
    TensorSpec& found = input_named(graph.inputs, names[i]);
    if (&found < &graph.inputs[i]) fail<InputError>("it names ", quote(names[i]), " twice");
    std::swap(graph.inputs[i], found);
  }
}

void adopt(ge::Graph& handle, const Graph& read, const OptionMap& options) {
  namespace keys = ge::ir_option;
  GraphState state = {.parsed = GraphBuilder::of(read).graph()};
  GraphDef& graph = *state.parsed;
  for (const auto& [key, given] : options) {
    const std::string value = text_of(given);
    try {
      if (value.empty() || key == keys::INPUT_FORMAT) continue;
      if (key == keys::INPUT_SHAPE) {
        reshape_inputs(graph, value);
      } else if (key == keys::INPUT_DATA_NAMES) {
        order_inputs(graph, split(value, ','));
      } else if (key == keys::OUT_NODES) {
        choose_outputs(graph, value);
      } else if (key == keys::OUTPUT) {
        graph.name = value;
      } else {
        warn(join("the parser's option ", quote(text_of(key)), " is unknown, and has no effect"));
      }
    } catch (const Error&) {
      rethrow_at(join("option ", quote(text_of(key))));
    }
  }
  state.name = graph.name;
  // Into a new state, since copies of the handle should keep what they had.
  Access::state(handle) = std::make_shared<GraphState>(std::move(state));
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::fail, hr::InputError;

Graph::Graph(const AscendString& name) : state_(std::make_shared<GraphState>(GraphState{text_of(name)})) {}

Graph& Graph::SetInputs(const std::vector<Operator>& inputs) {
  return change(*state_, "SetInputs", [&] { state_->inputs = take_in(*state_, inputs); }), *this;
}

Graph& Graph::SetOutputs(const std::vector<Operator>& outputs) {
  std::vector<std::pair<Operator, std::vector<size_t>>> whole;
  for (const Operator& output : outputs) whole.emplace_back(output, std::vector<size_t>());
  return SetOutputs(whole);
}

Graph& Graph::SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>>& outputs) {
  change(*state_, "SetOutputs", [&] {
    state_->outputs.clear();
    for (const auto& [output, ports] : outputs) {
      const uint32_t count = state_of(output).outputs;
      for (size_t i = 0; i < (ports.empty() ? count : ports.size()); ++i) {
        const size_t port = ports.empty() ? i : ports[i];
        if (port >= count) fail<InputError>(describe(state_of(output)), " has no output ", port);
        state_->outputs.push_back({take_in(*state_, output), static_cast<uint32_t>(port)});
      }
    }
    Pointers ends;
    for (const OperatorState::Source& output : state_->outputs) ends.push_back(output.target);
    for (OperatorState* needed : with_sources(ends)) needed->is_claimed = true;
  });
  return *this;
}

Graph& Graph::SetTargets(const std::vector<Operator>& targets) {
  return change(*state_, "SetTargets", [&] { state_->targets = take_in(*state_, targets); }), *this;
}

graphStatus Graph::AddOp(const Operator& op) {
  return guarded("AddOp", [&] {
    if (state_->parsed) fail<InputError>("a graph that was read from a file takes no more operators");
    state_->added.push_back(take_in(*state_, op));
  });
}

graphStatus Graph::GetName(AscendString& name) const {
  return guarded("GetName", [&] { name = state_->name; });
}

graphStatus Graph::FindOpByName(const AscendString& name, Operator& op) const {
  return guarded("FindOpByName", [&] {
    if (state_->parsed) refuse(UNSUPPORTED, "a graph that was read from a file has no Operator objects");
    const Pointers all = operators_in(*state_);
    const auto found = std::ranges::find(all, text_of(name), &Definition::name);
    if (found == all.end()) fail<InputError>("the graph has no operator ", hr::quote(text_of(name)));
    Access::state(op) = {(*found)->family.lock(), *found};
  });
}

std::vector<GNode> Graph::GetAllNodes() const {
  std::vector<GNode> nodes;
  guarded("GetAllNodes", [&] {
    for (const auto& state : operators_in(*state_)) nodes.emplace_back(state->name, state->type);
    if (!state_->parsed) return;
    for (const hr::TensorSpec& input : state_->parsed->inputs) nodes.emplace_back(input.name, "Data");
    for (const hr::NodeDef& node : state_->parsed->nodes) nodes.emplace_back(node.name, node.op);
  });
  return nodes;
}

bool Graph::IsValid() const {
  return guarded("IsValid", [&] { snapshot_of(*this); }) == SUCCESS;
}

graphStatus Graph::CopyFrom(const Graph& other) {
  return guarded("CopyFrom", [&] {
    GraphState copy = deep_copy(*other.state_);
    if (!state_->name.empty()) copy.name = state_->name;
    state_ = std::make_shared<GraphState>(std::move(copy));
  });
}

graphStatus Graph::SaveToFile(const AscendString& path) const {
  return guarded("SaveToFile", [&] {
    if (state_->flow) refuse(UNSUPPORTED, "a FlowGraph cannot be saved");
    const auto snapshot = snapshot_of(*this);
    hr::GraphDef graph = translate(*snapshot, all_described(declared_inputs(*snapshot)), {});
    if (!state_->name.empty()) graph.name = state_->name;
    hr::write_onnx(hr::with_output_shapes(std::move(graph)), text_of(path), false);
  });
}

graphStatus Graph::LoadFromFile(const AscendString& path) {
  return guarded("LoadFromFile", [&] { adopt(*this, hr::Graph::load(text_of(path)), {}); });
}

graphStatus aclgrphParseONNX(const char* path, const OptionMap& options, Graph& graph) {
  return guarded("aclgrphParseONNX",
                 [&] { adopt(graph, hr::Graph::load(&not_null(path, "the path")), options); });
}

graphStatus aclgrphParseONNXFromMem(const char* bytes, size_t size, const OptionMap& options, Graph& graph) {
  return guarded("aclgrphParseONNXFromMem", [&] {
    adopt(graph, hr::Graph::from_bytes(std::as_bytes(std::span(&not_null(bytes, "the buffer"), size))),
          options);
  });
}

}  // namespace ge
