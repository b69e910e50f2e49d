// Walking, checking and copying a graph of operators.
#include <algorithm>
#include <set>

#include "compat/graphs/definition.h"

namespace hr::compat {
namespace {

using Pointer = OperatorState::Pointer;
using Pointers = std::vector<Pointer>;

constexpr int kDeepestNesting = 16;

Pointers sources_of(const OperatorState& state) {
  Pointers sources = state.controls;
  for (const auto& [name, source] : state.inputs) sources.push_back(source.target);
  return sources;
}

void check_attributes(const OperatorState& state, const Schema* schema) {
  const auto is_known = [&](const std::string& name) {
    if (schema != nullptr) return schema->attributes.contains(name);
    return name == "index" || name.starts_with("_flow_attr") || name.starts_with("_balance_");
  };
  for (const auto& [name, value] : state.attributes) {
    if (!is_known(name))
      warn(join("attribute ", quote(name), " of ", printable(state.type), " is unknown, and has no effect"));
  }
  if (schema == nullptr) return;
  for (const auto& [name, attribute] : schema->attributes) {
    if (attribute.is_required && !state.attributes.contains(name))
      fail<ModelError>("it needs the attribute ", quote(name));
  }
}

void check(const OperatorState& state, bool is_in_flow) {
  const Schema* schema = schema_of(state.type);
  if (state.is_flow() != is_in_flow)
    fail<ModelError>("it cannot be part of a ",
                     is_in_flow ? "FlowGraph; wrap its graph in a GraphPp" : "Graph");
  if (schema == nullptr && !is_in_flow)
    fail<ModelError>("its type is not supported; graph/ops.inc lists those that are");
  if (!state.problem.empty()) fail<ModelError>(state.problem);
  for (const std::string& name : state.input_names()) {
    const auto is_optional = [&](const Schema::Input& input) {
      return input.name == name && input.kind == Schema::Input::kOptional;
    };
    if (!state.inputs.contains(name) &&
        (schema == nullptr || std::ranges::none_of(schema->inputs, is_optional)))
      fail<ModelError>("its input ", quote(name), " is not connected");
  }
  if (state.type == "FlowNode" && !state.point) fail<ModelError>("it has no process point; call AddPp");
  check_attributes(state, schema);
}

// The original keeps what its builder gave, so that each is called once.
std::shared_ptr<Point> built_copy(Point& point) {
  static thread_local int depth = 0;
  const std::unique_ptr<int, void (*)(int*)> level(&++depth, [](int* count) { --*count; });
  if (depth > kDeepestNesting)
    fail<ModelError>("process points are nested more than ", kDeepestNesting, " deep");
  if (point.builder)
    deferring(point.problem, "its builder",
              [&] { point.graph = snapshot_of(std::exchange(point.builder, nullptr)()); });
  if (!point.problem.empty()) fail<ModelError>("process point ", quote(point.name), ": ", point.problem);
  if (point.graph && point.graph->flow.has_value() != (point.type == ge::dflow::ProcessPointType::FLOW_GRAPH))
    fail<ModelError>("GraphPp ", quote(point.name), " is given a FlowGraph; use a FlowGraphPp");
  auto copy = std::make_shared<Point>(point);
  for (auto& [key, closure] : copy->closures) closure = built_copy(*closure);
  return copy;
}

Pointers inputs_in_order(const GraphState& graph, const Pointers& all) {
  Pointers listed, indexed;
  for (const Pointer& input : graph.inputs) {
    if (input->is_data() && std::ranges::count(listed, input) == 0) listed.push_back(input);
  }
  std::ranges::copy_if(all, std::back_inserter(indexed), &Definition::is_data);
  const auto index_of = [&](const Pointer& data) -> int64_t {
    const auto set = data->attributes.find("index");
    const int64_t* index = set == data->attributes.end() ? nullptr : std::get_if<int64_t>(&set->second);
    return index != nullptr ? *index : std::ranges::find(listed, data) - listed.begin();
  };
  std::ranges::sort(indexed, {}, index_of);
  for (int64_t i = 0; i < std::ssize(indexed); ++i) {
    if (index_of(indexed[i]) == i) continue;
    fail<ModelError>(describe(*indexed[i]), " has the index ", index_of(indexed[i]), ", but the graph's ",
                     count_of(indexed.size(), "input"), " must have the indexes 0 to ", indexed.size() - 1,
                     ", each once");
  }
  return indexed;
}

}  // namespace

Pointers with_sources(const Pointers& roots) {
  Pointers order;
  std::set<const OperatorState*> seen;
  std::vector<std::pair<Pointer, Pointers>> path;  // with the sources that are still to be visited
  const auto visit = [&](const Pointer& state) {
    if (seen.insert(state).second) path.emplace_back(state, sources_of(*state));
  };
  for (const Pointer& root : roots) {
    for (visit(root); !path.empty();) {
      if (Pointers& pending = path.back().second; !pending.empty()) {
        const Pointer next = pending.back();
        pending.pop_back();
        visit(next);
      } else {
        order.push_back(path.back().first);
        path.pop_back();
      }
    }
  }
  return order;
}

Pointers with_readers(Pointers roots) {
  std::set<Pointer> seen(roots.begin(), roots.end());
  for (size_t i = 0; i < roots.size(); ++i) {
    for (const Pointer reader : roots[i]->readers) {
      // It may have been connected to something else since.
      if (std::ranges::count(sources_of(*reader), roots[i]) > 0 && seen.insert(reader).second)
        roots.push_back(reader);
    }
  }
  return roots;
}

std::shared_ptr<const Snapshot> snapshot_of(const ge::Graph& handle) {
  const GraphState& graph = *Access::state(handle);
  if (!graph.problem.empty()) fail<ModelError>("graph ", quote(graph.name), ": ", graph.problem);
  const auto result = std::make_shared<Snapshot>(Snapshot{.parsed = graph.parsed, .flow = graph.flow});
  if (graph.parsed) return result;

  const bool finds_outputs = graph.outputs.empty() && graph.targets.empty() && !graph.flow;
  Pointers roots = graph.inputs;
  if (finds_outputs) roots.insert(roots.end(), graph.added.begin(), graph.added.end());
  for (const Pointer reader : finds_outputs || graph.flow ? with_readers(roots) : Pointers()) {
    if (!reader->is_claimed) roots.push_back(reader);
  }
  for (const OperatorState::Source& output : graph.outputs) roots.push_back(output.target);
  roots.insert(roots.end(), graph.targets.begin(), graph.targets.end());
  const Pointers all = with_sources(roots);
  if (all.empty()) fail<ModelError>("graph ", quote(graph.name), " is empty; call SetInputs and SetOutputs");

  std::map<Pointer, size_t> places;
  std::set<std::string> names;
  std::vector<bool> is_read(all.size());
  for (const Pointer& state : all) places.emplace(state, places.size());
  for (const Pointer& state : all) {
    try {
      check(*state, graph.flow.has_value());
      if (!names.insert(state->name).second) fail<ModelError>("another has the same name; give each its own");
      for (const Pointer& source : sources_of(*state)) {
        is_read[places.at(source)] = true;
        if (!graph.flow && places.at(source) >= result->nodes.size())
          fail<ModelError>("it is part of a cycle");
      }
      Snapshot::Node& node = result->nodes.emplace_back(Snapshot::Node{*state});
      if (state->point) node.point = built_copy(*state->point);
      for (const auto& [name, source] : state->inputs)
        node.inputs[name] = {places.at(source.target), source.port};
      for (const Pointer& control : state->controls) node.controls.push_back(places.at(control));
    } catch (const Error&) {
      rethrow_at(describe(*state));
    }
  }
  for (const Pointer& input : inputs_in_order(graph, all)) result->inputs.push_back(places.at(input));
  for (const OperatorState::Source& output : graph.outputs)
    result->outputs.push_back({places.at(output.target), output.port});
  for (size_t i = 0; finds_outputs && i < all.size(); ++i) {
    if (!is_read[i]) result->outputs.push_back({i, 0});
  }
  return result;
}

}  // namespace hr::compat
