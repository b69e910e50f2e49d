#include "train/graph_edits.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/element.h"
#include "base/text.h"
#include "lower/host.h"

namespace hr::train {

Names reads_of(const NodeDef& node) {
  Names names = node.inputs;
  for (const auto& [attribute, subgraph] : node.subgraphs) {
    GraphDef copy = *subgraph;
    std::ranges::copy(sort_nodes(copy), std::back_inserter(names));
  }
  return names;
}

WeightDef* find_weight(GraphDef& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.weights, name, &WeightDef::name);
  return found == graph.weights.end() ? nullptr : &*found;
}

std::string free_name(const GraphDef& graph, const std::string& wanted) {
  for (int number = 1;; ++number) {
    std::string name = number == 1 ? wanted : join(wanted, "_", number);
    const auto makes_it = [&](const NodeDef& node) { return std::ranges::count(node.outputs, name) > 0; };
    if (std::ranges::count(graph.weights, name, &WeightDef::name) +
                std::ranges::count(graph.inputs, name, &TensorSpec::name) ==
            0 &&
        std::ranges::none_of(graph.nodes, makes_it))
      return name;
  }
}

bool is_from_tflite(const GraphDef& graph) {
  return std::ranges::any_of(graph.weights,
                             [](const WeightDef& weight) { return weight.stored_as.has_value(); });
}

GraphDef detached(GraphDef graph) {
  const auto detach = [](WeightDef& weight) {
    if (!weight.file) return;
    weight.file->check_unchanged();
    const Tensor mapped = std::exchange(weight.tensor, weight.tensor.clone());
    std::exchange(weight.file, nullptr)->release_pages(mapped.data(), mapped.byte_size());
  };
  std::ranges::for_each(graph.weights, detach);
  if (graph.flatbuffer) detach(*graph.flatbuffer);
  for (NodeDef& node : graph.nodes) {
    for (auto& [name, subgraph] : node.subgraphs) subgraph = std::make_shared<GraphDef>(detached(*subgraph));
  }
  return graph;
}

void leave_training_mode(GraphDef& graph) {
  for (NodeDef& node : graph.nodes) {
    if (node.op == "Dropout" && node.inputs.size() > 2) node.inputs.resize(node.inputs[1].empty() ? 1 : 2);
    if (node.op != "BatchNormalization") continue;
    std::erase_if(graph.outputs, [&](const TensorSpec& spec) {
      return std::count(node.outputs.begin() + 1, node.outputs.end(), spec.name) > 0;
    });
    node.attributes.erase("training_mode");
    node.outputs.resize(1);
  }
}

static void add_copy(GraphDef& graph, WeightDef weight, const std::string& name) {
  weight.name = name, weight.stored_as.reset();
  graph.weights.push_back(std::move(weight));
}

void separate_aliases(GraphDef& graph) {
  for (NodeDef& node : graph.nodes) {
    const WeightDef* weight = node.op == "Identity" ? find_weight(graph, node.inputs[0]) : nullptr;
    if (weight != nullptr && is_float(weight->tensor.dtype()) && !weight->stored_as)
      add_copy(graph, *weight, node.outputs[0]), node.op.clear();
  }
  std::erase_if(graph.nodes, [](const NodeDef& node) { return node.op.empty(); });
  std::map<std::string, int> readers;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : reads_of(node)) ++readers[name];
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t i = kFirstStatistic; node->op == "BatchNormalization" && i < node->inputs.size(); ++i) {
      const WeightDef* weight = find_weight(graph, node->inputs[i]);
      if (weight != nullptr && readers[weight->name]-- > 1)
        add_copy(graph, *weight, node->inputs[i] = free_name(graph, weight->name));
    }
  }
}

void slice_instead_of_splitting(GraphDef& graph) {
  const auto constant = [&](const std::string& name, const Tensor& value) {
    return graph.weights.emplace_back(free_name(graph, name), value).name;
  };
  for (NodeDef& pick : graph.nodes) {
    if (pick.op != "SequenceAt") continue;
    const auto split = std::ranges::find_if(graph.nodes, [&](const NodeDef& node) {
      return node.op == "SplitToSequence" && node.outputs[0] == pick.inputs[0];
    });
    const WeightDef* position = find_weight(graph, pick.inputs[1]);
    if (split == graph.nodes.end() || position == nullptr || position->tensor.size() != 1) continue;
    const lower::NodeView view(*split, 0);
    const int64_t index = lower::elements_of<int64_t>(position->tensor)[0], axis = view.integer("axis", 0);
    const std::string& name = pick.outputs[0];
    if (split->inputs.size() < 2 || split->inputs[1].empty()) {
      const Tensor indices = view.flag("keepdims", true) ? Tensor::of(Shape{index}) : Tensor::scalar(index);
      pick.op = "Gather", pick.attributes = {{"axis", axis}};
      pick.inputs = {split->inputs[0], constant(name + ".index", indices)};
      continue;
    }
    const WeightDef* given = find_weight(graph, split->inputs[1]);
    if (given == nullptr || index < 0 || index > INT32_MAX) continue;
    const Shape sizes = lower::elements_of<int64_t>(given->tensor);
    const bool is_even = given->tensor.shape().empty();
    if ((!is_even && index >= std::ssize(sizes)) ||
        std::ranges::any_of(sizes, [](int64_t size) { return size < 0 || size > INT32_MAX; }))
      continue;
    const int64_t start = is_even ? index * sizes[0] : std::reduce(sizes.begin(), sizes.begin() + index);
    pick.op = "Slice", pick.inputs = {split->inputs[0]};
    for (const int64_t value : {start, start + sizes[is_even ? 0 : index], axis})
      pick.inputs.push_back(constant(name + ".slice", Tensor::of(Shape{value})));
  }
}

}  // namespace hr::train
