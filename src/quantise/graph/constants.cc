#include "quantise/graph/constants.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/element.h"
#include "base/text.h"
#include "engine/open_model.h"
#include "engine/output_shapes.h"

namespace hr::quantise {

Model open_temporary(GraphDef graph) { return open_model(std::move(graph), /*options=*/{}, /*location=*/{}); }

Constant::Constant(GraphDef recipe) : recipe_(std::move(recipe)) {
  for (const Dim& dim : *recipe_.outputs[0].shape) shape_.push_back(*dim.size);
}

std::string Constant::key() const {
  std::string key = join(shape_);
  for (const WeightDef& weight : recipe_.weights)
    key += join(" ", reinterpret_cast<uintptr_t>(weight.tensor.data()));
  for (const NodeDef& node : recipe_.nodes) {
    // Exporters transpose a shared matrix anew for each reader.
    const bool transposes_matrix =
        is_op(node, {"Transpose"}) && shape_.size() == 2 &&
        !(node.attributes.contains("perm") && std::get<Axes>(node.attributes.at("perm"))[0] == 0);
    key += " " + (transposes_matrix ? node.op : node.outputs[0]);
  }
  return key;
}

Tensor Constant::read() const {
  if (!recipe_.nodes.empty())
    return convert(open_temporary(recipe_).run(std::vector<Tensor>())[0], DType::kFloat32);
  const WeightDef& weight = recipe_.weights[0];
  Tensor floats = Tensor::empty(DType::kFloat32, shape_);
  convert(weight.dtype(), weight.tensor.data(), DType::kFloat32, floats.mutable_data(), floats.size());
  if (weight.file) weight.file->release_pages(weight.tensor.data(), weight.tensor.byte_size());
  return floats;
}

Floats Constant::values() const {
  const Tensor floats = read();
  return {floats.values<float>().begin(), floats.values<float>().end()};
}

Constants::Constants(const GraphDef& graph, const Constants* outer) : graph_(graph), outer_(outer) {
  for (const WeightDef& weight : graph.weights) weights_[weight.name] = &weight;
  const auto is_constant = [&](const std::string& input) { return input.empty() || contains(input); };
  for (const NodeDef& node : graph.nodes) {
    const bool is_random = node.op.starts_with("Random") || is_op(node, {"Bernoulli", "Multinomial"});
    if (is_random || !node.subgraphs.empty() || !std::ranges::all_of(node.inputs, is_constant)) continue;
    for (const std::string& output : node.outputs) {
      if (!output.empty()) producers_[output] = &node;
    }
  }
}

const Constants* Constants::owner_of(const std::string& value) const {
  if (weights_.contains(value) || producers_.contains(value)) return this;
  const bool is_hidden = std::ranges::count(graph_.inputs, value, &TensorSpec::name) > 0;
  return outer_ == nullptr || is_hidden ? nullptr : outer_->owner_of(value);
}

GraphDef Constants::recipe_for(const std::string& value) const {
  const Constants* outermost = this;
  while (outermost->outer_ != nullptr) outermost = outermost->outer_;
  GraphDef recipe = {.opsets = outermost->graph_.opsets};
  std::set<const void*> added;
  for (Names pending = {value}; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    const Constants* owner = owner_of(name);
    if (owner == nullptr) continue;
    if (const auto weight = owner->weights_.find(name); weight != owner->weights_.end()) {
      if (added.insert(weight->second).second) recipe.weights.push_back(*weight->second);
    } else if (const NodeDef* node = owner->producers_.at(name); added.insert(node).second) {
      recipe.nodes.push_back(*node);
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return recipe;
}

std::optional<Constant> Constants::find_floats(const std::string& value) const {
  const Constants* owner = owner_of(value);
  if (owner == nullptr) return std::nullopt;
  // Exporters keep one of several equal weights, and reach it through Identity nodes.
  std::string name = value;
  while (owner->producers_.contains(name) && is_op(*owner->producers_.at(name), {"Identity"})) {
    name = owner->producers_.at(name)->inputs[0];
    owner = owner->owner_of(name);
  }
  GraphDef recipe = owner->recipe_for(name);
  if (recipe.nodes.empty()) {
    const WeightDef& weight = recipe.weights[0];
    recipe.outputs = {{name, weight.dtype(), std::vector<Dim>(weight.shape().begin(), weight.shape().end())}};
  } else {
    recipe.outputs = {{name}};
    recipe.untyped = {name};
    recipe = with_output_shapes(std::move(recipe));
  }
  const TensorSpec& spec = recipe.outputs[0];
  if (!spec.shape || !is_arithmetic_float(spec.dtype)) return std::nullopt;
  return Constant(std::move(recipe));
}

std::optional<Floats> Constants::find_along(const std::string& value, const Shape& shape,
                                            int64_t axis) const {
  const std::optional<Constant> constant = find_floats(value);
  if (!constant || constant->shape().size() > shape.size()) return std::nullopt;
  if (constant->size() == 1) return Floats(shape[axis], constant->values()[0]);
  const int64_t own_axis = axis - std::ssize(shape) + std::ssize(constant->shape());
  const bool runs_along_axis =
      own_axis >= 0 && constant->shape()[own_axis] == shape[axis] && constant->size() == shape[axis];
  return runs_along_axis ? std::optional(constant->values()) : std::nullopt;
}

}  // namespace hr::quantise
