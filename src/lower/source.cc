#include "lower/source.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "lower/check.h"

namespace hr::lower {

static void refuse_unsupported(const GraphDef& graph) {
  const std::vector<std::string> lines = list_unsupported(graph);
  if (lines.empty()) return;
  std::string message = "the model uses what Headrace does not support:";
  for (const std::string& line : lines) message += "\n  " + line;
  fail<ModelError>(message, "\n`headrace ops` lists the supported operators");
}

static ir::Literal literal_of(const WeightDef& weight, size_t index) {
  Hasher hasher;
  hasher.add(weight.tensor.dtype());
  hasher.add(weight.tensor.shape());
  if (weight.tensor.size() <= Builder::kSmall) {
    hasher.add_bytes(weight.tensor.data(), weight.tensor.byte_size());
  } else {
    hasher.add(index);
  }
  return {weight.tensor, hasher.finish(), weight.file.get()};
}

Source::Source(GraphDef graph) : graph_(std::move(graph)) {
  refuse_unsupported(graph_);
  if (graph_.outputs.empty()) fail<ModelError>("the graph has no outputs");
  for (NodeDef& node : graph_.nodes) {
    try {
      conform(node, *find_lowering(graph_, node));
    } catch (const Error&) {
      rethrow_at(describe(node));
    }
  }
  sort_nodes(graph_);
  resolve_names();
  keep_live_nodes();
}

void Source::resolve_names() {
  std::unordered_map<std::string_view, int32_t> ids = {{"", kSkipped}};
  const auto define = [&](const std::string& name, ValueInfo info) {
    values_.push_back(std::move(info));
    return ids.try_emplace(name, values_.size() - 1).first->second;
  };
  for (const TensorSpec& input : graph_.inputs) define(input.name, {});
  for (const WeightDef& weight : graph_.weights)
    define(weight.name, {literal_of(weight, values_.size()), true});
  for (const NodeDef& def : graph_.nodes) {
    Node node = {&def, find_lowering(graph_, def), graph_.opsets.at(def.domain), {}, {}, true};
    for (const std::string& name : def.inputs) {
      const int32_t input = node.inputs.emplace_back(ids.at(name));
      node.is_static = node.is_static && (input == kSkipped || values_[input].is_static);
    }
    for (const std::string& name : def.outputs)
      node.outputs.push_back(define(name, {.is_static = node.is_static}));
    nodes_.push_back(std::move(node));
  }
  for (const TensorSpec& output : graph_.outputs) outputs_.push_back(ids.at(output.name));
}

void Source::keep_live_nodes() {
  std::vector<bool> needed(values_.size());
  for (const int32_t output : outputs_) needed[output] = true;
  std::vector<Node> live;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (std::ranges::none_of(node->outputs,
                             [&](int32_t output) { return output != kSkipped && needed[output]; }))
      continue;
    for (const int32_t input : node->inputs) {
      if (input != kSkipped) needed[input] = true;
    }
    live.push_back(std::move(*node));
  }
  nodes_.assign(std::make_move_iterator(live.rbegin()), std::make_move_iterator(live.rend()));
  const auto count = static_cast<int32_t>(nodes_.size());
  for (int32_t i = 0; i < count; ++i) {
    for (const int32_t input : nodes_[i].inputs) {
      if (input != kSkipped) values_[input].last_use = i;
    }
  }
  for (const int32_t output : outputs_) values_[output].last_use = count;
}

}  // namespace hr::lower
