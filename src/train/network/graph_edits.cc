#include "train/network/graph_edits.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/dtype_traits.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::train {
namespace {

void copy_into_memory(WeightDef& weight) {
  if (!weight.file) return;
  weight.file->check_unchanged();
  const Tensor mapped = weight.tensor;
  weight.tensor = mapped.clone();
  weight.file->release_pages(mapped.data(), mapped.byte_size());
  weight.file = nullptr;
}

void add_weight_copy(GraphIndex& index, WeightDef weight, const std::string& name) {
  weight.name = name;
  weight.stored_as.reset();
  index.add_weight(std::move(weight));
}

void replace_identities_by_weights(GraphDef& graph) {
  GraphIndex index(graph);
  std::vector<NodeDef> kept;
  for (NodeDef& node : graph.nodes) {
    const WeightDef* weight = node.op == "Identity" ? index.find_weight(node.inputs[0]) : nullptr;
    if (weight != nullptr && is_float(weight->tensor.dtype()) && !weight->stored_as) {
      add_weight_copy(index, *weight, node.outputs[0]);
    } else {
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
}

// Checkpoints hold the copies' names, which follow from the order of this walk.
void separate_running_statistics(GraphDef& graph) {
  std::unordered_map<std::string, int> readers;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : reads_of(node)) ++readers[name];
  }
  GraphIndex index(graph);
  for (NodeDef& node : std::views::reverse(graph.nodes)) {
    if (!is_batch_norm(node)) continue;
    for (std::string& input : std::span(node.inputs).subspan(kRunningMeanInput)) {
      const WeightDef* weight = index.find_weight(input);
      if (weight == nullptr || readers[input] <= 1) continue;
      --readers[input];
      input = index.unique_name(input);
      add_weight_copy(index, *weight, input);
    }
  }
}

// `split` has no sizes, so each part is one element along its axis.
void gather_part(GraphIndex& index, const NodeDef& split, int64_t position, NodeDef& pick) {
  const lower::NodeView view(split, 0);
  const Tensor indices = view.flag("keepdims", true) ? Tensor::of(Shape{position}) : Tensor::scalar(position);
  pick.op = "Gather";
  pick.attributes = {{"axis", view.integer("axis", 0)}};
  pick.inputs = {split.inputs[0], index.add_tensor(pick.outputs[0] + ".index", indices)};
}

// Leaves `pick` alone unless the sizes are stored and valid.
void slice_part(GraphIndex& index, const NodeDef& split, int64_t position, NodeDef& pick) {
  const auto is_in_range = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
  const WeightDef* stored_sizes = index.find_weight(split.inputs[1]);
  if (stored_sizes == nullptr || !is_in_range(position)) return;
  const Shape sizes = lower::elements_of<int64_t>(stored_sizes->tensor);
  const bool has_equal_parts = stored_sizes->tensor.shape().empty();
  if (!has_equal_parts && position >= std::ssize(sizes)) return;
  if (!std::ranges::all_of(sizes, is_in_range)) return;

  const int64_t size = has_equal_parts ? sizes[0] : sizes[position];
  const int64_t start =
      has_equal_parts ? position * size : std::reduce(sizes.begin(), sizes.begin() + position);
  const int64_t axis = lower::NodeView(split, 0).integer("axis", 0);
  pick.op = "Slice";
  pick.inputs = {split.inputs[0]};
  for (const int64_t value : {start, start + size, axis})
    pick.inputs.push_back(index.add_tensor(pick.outputs[0] + ".slice", Tensor::of(Shape{value})));
}

}  // namespace

bool is_batch_norm(const NodeDef& node) { return node.op == "BatchNormalization" && node.domain.empty(); }

std::span<const std::string> running_statistics_of(const NodeDef& batch_norm) {
  return std::span(batch_norm.inputs).subspan(kRunningMeanInput);
}

bool is_from_tflite(const GraphDef& graph) {
  return std::ranges::any_of(graph.weights,
                             [](const WeightDef& weight) { return weight.stored_as.has_value(); });
}

GraphDef with_weights_in_memory(GraphDef graph) {
  for (WeightDef& weight : graph.weights) copy_into_memory(weight);
  if (graph.flatbuffer) copy_into_memory(*graph.flatbuffer);
  for (NodeDef& node : graph.nodes) {
    for (auto& [name, subgraph] : node.subgraphs)
      subgraph = std::make_shared<GraphDef>(with_weights_in_memory(*subgraph));
  }
  return graph;
}

void leave_training_mode(GraphDef& graph) {
  NameSet dropped_outputs;
  for (NodeDef& node : graph.nodes) {
    if (node.op == "Dropout" && node.inputs.size() > 2) {
      const bool has_ratio = !node.inputs[1].empty();
      node.inputs.resize(has_ratio ? 2 : 1);
    }
    if (is_batch_norm(node)) {
      dropped_outputs.insert(node.outputs.begin() + 1, node.outputs.end());
      node.outputs.resize(1);
      node.attributes.erase("training_mode");
    }
  }
  std::erase_if(graph.outputs, [&](const TensorSpec& spec) { return dropped_outputs.contains(spec.name); });
}

void separate_aliases(GraphDef& graph) {
  replace_identities_by_weights(graph);
  separate_running_statistics(graph);
}

void replace_splits_by_slices(GraphDef& graph) {
  GraphIndex index(graph);
  for (NodeDef& pick : graph.nodes) {
    if (pick.op != "SequenceAt") continue;
    const NodeDef* split = index.find_producer(pick.inputs[0]);
    if (split == nullptr || split->op != "SplitToSequence") continue;
    const WeightDef* stored_position = index.find_weight(pick.inputs[1]);
    if (stored_position == nullptr || stored_position->tensor.size() != 1) continue;

    const int64_t position = lower::elements_of<int64_t>(stored_position->tensor)[0];
    const bool has_sizes = split->inputs.size() > 1 && !split->inputs[1].empty();
    if (has_sizes) {
      slice_part(index, *split, position, pick);
    } else {
      gather_part(index, *split, position, pick);
    }
  }
}

}  // namespace hr::train
