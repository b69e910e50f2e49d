#include "data/batches.h"

#include <algorithm>

namespace hr::data {

static DataBatch split_by_position(const std::vector<Tensor>& tensors, const GraphDef& model) {
  if (tensors.size() <= model.inputs.size()) return {tensors};
  const auto first_target = tensors.begin() + std::ssize(model.inputs);
  return {std::vector(tensors.begin(), first_target), std::vector(first_target, tensors.end())};
}

static DataBatch split_by_name(const NamedTensors& tensors, const GraphDef& model) {
  NamedTensors inputs;
  NamedTensors targets;
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(model.inputs, name, &TensorSpec::name) > 0) {
      inputs[name] = tensor;
    } else if (std::ranges::count(model.outputs, name, &TensorSpec::name) > 0) {
      targets[name] = tensor;
    } else if (name == "labels" || name == "label" || name == "targets" || name == "target" || name == "y") {
      targets.emplace(model.outputs.at(0).name, tensor);
    }
  }
  // All of them, so that the error can name one that is misspelt.
  if (inputs.size() < model.inputs.size()) return {tensors, targets};
  if (targets.empty()) return {inputs};
  return {inputs, targets};
}

DataBatch with_targets_apart(DataBatch batch, const GraphDef& model) {
  if (batch.y) return batch;
  if (const auto* list = std::get_if<std::vector<Tensor>>(&batch.x)) return split_by_position(*list, model);
  if (const auto* named = std::get_if<NamedTensors>(&batch.x)) return split_by_name(*named, model);
  return batch;
}

}  // namespace hr::data
