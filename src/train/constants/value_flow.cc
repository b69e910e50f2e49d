#include "train/constants/value_flow.h"

#include <algorithm>
#include <ranges>

#include "base/dtype_traits.h"
#include "train/constants/operator_kinds.h"
#include "train/network/layers.h"

namespace hr::train {

ValueFlow::ValueFlow(const GraphDef& graph) {
  const std::vector<bool> is_live = live_nodes(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!is_live[i]) continue;
    NodeDef& node = nodes_.emplace_back(graph.nodes[i]);
    // A custom operator may share the name of a standard one, but not its form.
    const bool has_usual_inputs = is_scaling_or_shift(node) ? node.inputs.size() == 2 : !node.inputs.empty();
    if (!has_usual_inputs) node.op.clear();
  }
  for (const WeightDef& weight : graph.weights) {
    fixed_.insert(weight.name);
    if (is_float(weight.tensor.dtype()) && weight.tensor.size() > 0) origins_[weight.name] = {&weight};
  }
  for (const NodeDef& node : nodes_) follow(node);
}

void ValueFlow::follow(const NodeDef& node) {
  const auto is_fixed_or_absent = [&](const std::string& name) { return name.empty() || is_fixed(name); };
  const auto reads_any_of = [&](const NameSet& names) {
    return std::ranges::any_of(node.inputs, [&](const std::string& name) { return names.contains(name); });
  };
  const auto add_outputs_to = [&](NameSet& names) { names.insert(node.outputs.begin(), node.outputs.end()); };

  if (is_linear_layer(node) && std::ranges::any_of(node.inputs, is_fixed_or_absent))
    add_outputs_to(projections_);

  const bool has_fixed_result =
      is_one_of(node.op, {"Shape", "Size"}) ||
      (node.op == "CastLike" && is_fixed_or_absent(node.inputs[0])) ||
      (node.subgraphs.empty() && std::ranges::all_of(node.inputs, is_fixed_or_absent));
  if (has_fixed_result) {
    add_outputs_to(fixed_);
    const bool is_root = node.op == "Sqrt" && !is_stored_scalar(node.inputs[0]);
    if (is_root || reads_any_of(from_fixed_roots_)) from_fixed_roots_.insert(node.outputs[0]);
  } else {
    const bool is_embedding = node.op == "Gather" && is_fixed_or_absent(node.inputs[0]);
    if (is_embedding || is_projection(node.outputs[0]) || reads_any_of(hidden_states_))
      add_outputs_to(hidden_states_);
  }

  if (!only_rearranges(node)) return;
  if (const Origin* source = origin_of(node.inputs[0])) {
    const Origin origin = {source->stored, source->is_looked_up || !has_fixed_result};
    for (const std::string& output : node.outputs) origins_[output] = origin;
  }
}

const ValueFlow::Origin* ValueFlow::origin_of(const std::string& value) const {
  const auto found = origins_.find(value);
  return found == origins_.end() ? nullptr : &found->second;
}

bool ValueFlow::is_stored_scalar(const std::string& value) const {
  const Origin* origin = origin_of(value);
  return origin != nullptr && origin->stored->tensor.shape().empty();
}

bool ValueFlow::scales_by_fixed(const NodeDef& node, size_t input) const {
  const bool is_scaled = node.op == "Mul" || (node.op == "Div" && input == 0);
  return is_scaled && is_fixed(node.inputs[1 - input]);
}

NameSet ValueFlow::leading_to(const InputTest& is_goal, const NodeTest& passes_through) const {
  NameSet found;
  const auto is_found = [&](const std::string& name) { return found.contains(name); };
  const auto passes_on = [&](const NodeDef& node, size_t input) {
    if (only_rearranges(node)) return input == 0;
    return passes_through && passes_through(node);
  };
  for (const NodeDef& node : std::views::reverse(nodes_)) {
    const bool leads_to_goal = std::ranges::any_of(node.outputs, is_found);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      if (is_goal(node, i) || (leads_to_goal && passes_on(node, i))) found.insert(node.inputs[i]);
    }
  }
  return found;
}

}  // namespace hr::train
