#include "train/network/network.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/log.h"
#include "lower/driver/source.h"
#include "train/constants/find_constants.h"
#include "train/network/graph_edits.h"
#include "train/network/head.h"
#include "train/network/layers.h"
#include "train/network/trainable.h"

namespace hr::train {
namespace {

void check_plain_tensors(const std::vector<TensorSpec>& specs) {
  for (const TensorSpec& spec : specs) {
    if (spec.is_sequence || spec.is_optional)
      fail<ModelError>(quote(spec.name), " is not a plain tensor, so the model cannot be trained");
  }
}

GraphDef prepare_for_training(GraphDef graph) {
  // A Source sorts the nodes and checks their operators.
  GraphDef model = lower::Source(std::move(graph)).graph();
  check_plain_tensors(model.inputs);
  check_plain_tensors(model.outputs);
  if (model.inputs.empty()) fail<ModelError>("the model has no inputs to train it on");
  leave_training_mode(model);
  separate_aliases(model);
  return model;
}

void freeze_variables(GraphDef& graph) {
  for (const VariableDef& variable : graph.variables)
    graph.weights.push_back({.name = variable.name, .tensor = variable.initial});
  graph.variables.clear();
}

}  // namespace

Network::Network(GraphDef graph, const TrainerOptions& options)
    : model_(prepare_for_training(std::move(graph))) {
  std::mt19937_64 random(options.seed);
  Names trained;
  if (options.classes) {
    NewHead head = replace_head(model_, *options.classes, random);
    trained = std::move(head.weights);
    changed_shapes_ = std::move(head.changed_shapes);
  }
  for (size_t i = 0; i < model_.weights.size(); ++i) weight_positions_.emplace(model_.weights[i].name, i);

  const std::vector<Layer> layers = find_layers(model_);
  for (const Layer& layer : layers) weight_names_.insert(layer.weights.begin(), layer.weights.end());
  constants_ = find_constants(model_, layers);
  const Names chosen = choose_trainable(model_, layers, constants_, options);
  trained.insert(trained.end(), chosen.begin(), chosen.end());
  for (const std::string& name : trained) constants_.erase(name);
  if (!constants_.empty()) log(LogLevel::kInfo, describe_constants(constants_.size()));

  to_compile_ = model_;
  replace_splits_by_slices(to_compile_);
  freeze_variables(to_compile_);
  if (options.lora) adapters_ = add_adapters(to_compile_, *options.lora, random);
  for (const LoraAdapter& adapter : adapters_) trained.insert(trained.end(), {adapter.down, adapter.up});

  if (trained.empty() && layers.empty())
    fail<InputError>(
        "the model has no floating-point weights to train; if it is quantised, train its original");
  if (trained.empty()) fail<InputError>("trainable leaves no weight to train");
  make_parameters(trained);
}

// A batch norm's running statistics are updated only if its scale or its shift is trained.
void Network::make_parameters(const Names& trained) {
  GraphIndex index(to_compile_);
  for (const std::string& name : trained) make_parameter(index, name, /*is_statistic=*/false);
  trained_count_ = parameters_.size();

  const NameSet trained_names = parameter_names_;
  const auto is_stored = [&](const std::string& name) { return weight_positions_.contains(name); };
  for (const NodeDef& node : model_.nodes) {
    if (!is_batch_norm(node) || !std::ranges::all_of(running_statistics_of(node), is_stored)) continue;
    const bool is_trained = trained_names.contains(node.inputs[1]) || trained_names.contains(node.inputs[2]);
    for (const std::string& name : running_statistics_of(node)) {
      weight_names_.insert(name);
      if (is_trained) make_parameter(index, name, /*is_statistic=*/true);
    }
  }
  std::erase_if(to_compile_.weights,
                [&](const WeightDef& weight) { return parameter_names_.contains(weight.name); });
}

// Adds an input for a weight of the graph to compile. The caller removes the weight itself.
void Network::make_parameter(GraphIndex& index, const std::string& name, bool is_statistic) {
  if (!parameter_names_.insert(name).second) return;
  weight_names_.insert(name);
  const Tensor stored = std::exchange(index.find_weight(name)->tensor, Tensor());
  const bool is_widened = is_half(stored.dtype());
  const Tensor value = is_widened ? convert(stored, DType::kFloat32) : stored.clone();
  parameters_.push_back({name, value, is_statistic});

  std::string input = name;
  if (is_widened) {
    input = index.unique_name(name + ".float32");
    index.add_node({.op = "Cast",
                    .inputs = {input},
                    .outputs = {name},
                    .attributes = {{"to", onnx_code_of(stored.dtype())}}});
  } else if (const auto position = weight_positions_.find(name); position != weight_positions_.end()) {
    // This frees the file's copy.
    model_.weights[position->second].tensor = value;
  }
  const Shape& shape = value.shape();
  to_compile_.inputs.push_back({input, value.dtype(), std::vector<Dim>(shape.begin(), shape.end())});
}

NamedTensors Network::weights() const {
  NamedTensors all;
  for (const WeightDef& weight : model_.weights) {
    if (weight_names_.contains(weight.name)) all[weight.name] = weight.tensor;
  }
  for (const Parameter& parameter : parameters_) all[parameter.name] = parameter.value;
  for (const LoraAdapter& adapter : adapters_)
    all[adapter.weight] = merge_adapter(adapter, all[adapter.weight], all[adapter.down], all[adapter.up]);
  return all;
}

std::string Network::describe_constants(size_t most_names) const {
  Names shown(constants_.begin(), constants_.end());
  shown.resize(std::min(shown.size(), most_names));
  std::string text =
      join("taken for constants, and not trained unless trainable names them: ", quote_all(shown));
  if (shown.size() < constants_.size())
    text += join(" and ", constants_.size() - shown.size(), " more, which HEADRACE_LOG=info lists");
  return text;
}

Tensor Network::constant(const std::string& name) const {
  const Tensor& stored = model_.weights[weight_positions_.at(name)].tensor;
  return is_half(stored.dtype()) ? convert(stored, DType::kFloat32) : stored;
}

NamedTensors Network::changed_constants() const {
  NamedTensors changed;
  for (const auto& [name, original] : original_constants_) changed[name] = constant(name);
  return changed;
}

void Network::change_constants(const NamedTensors& values) {
  // Nothing changes until all that can throw is done.
  NamedTensors new_values = original_constants_;
  NamedTensors originals;
  for (const auto& [name, value] : values) {
    const auto earlier = original_constants_.find(name);
    const bool was_changed = earlier != original_constants_.end();
    const Tensor& original =
        was_changed ? earlier->second : model_.weights[weight_positions_.at(name)].tensor;
    originals[name] = original;
    new_values[name] = convert(value, original.dtype()).clone();
  }
  original_constants_ = std::move(originals);
  for (GraphDef* graph : {&model_, &to_compile_}) {
    for (WeightDef& weight : graph->weights) {
      if (const auto found = new_values.find(weight.name); found != new_values.end())
        weight.tensor = found->second;
    }
  }
}

Digest Network::identity() const {
  NameSet changing = parameter_names_;
  for (const auto& [name, original] : original_constants_) changing.insert(name);
  return identity_without(changing);
}

Digest Network::identity_without(const NameSet& changing) const {
  std::map<std::string, const Tensor*> frozen;
  for (const WeightDef& weight : model_.weights) {
    if (!weight_names_.contains(weight.name) || changing.contains(weight.name)) continue;
    const auto original = original_constants_.find(weight.name);
    frozen[weight.name] = original != original_constants_.end() ? &original->second : &weight.tensor;
  }
  Hasher hasher;
  for (const auto& [name, tensor] : frozen) hasher.add(digest_of(bytes_in(*tensor)));
  // The nodes of a TFLite model are our own translation, which may change.
  if (is_from_tflite(model_)) return hasher.finish();

  std::multiset<std::string> operators;
  for (const NodeDef& node : model_.nodes) operators.insert(node.op);
  operators.erase("Identity");
  for (const std::string& op : operators) hasher.add(op);
  return hasher.finish();
}

std::optional<Digest> Network::quantised_identity() const {
  if (is_from_tflite(model_)) return std::nullopt;
  const NameSet readers = {"DequantizeLinear", "MatMulNBits", "GatherBlockQuantized", "MatMulInteger"};
  std::map<std::string, const Tensor*> quantised;
  for (const NodeDef& node : model_.nodes) {
    if (!readers.contains(node.op)) continue;
    for (const std::string& name : node.inputs) {
      const auto position = weight_positions_.find(name);
      if (position == weight_positions_.end() || weight_names_.contains(name)) continue;
      // How narrower codes are held is our own choice, which may change.
      const WeightDef& weight = model_.weights[position->second];
      if (bits_of(weight.dtype()) >= 8) quantised[name] = &weight.tensor;
    }
  }
  if (quantised.empty()) return std::nullopt;
  Hasher hasher;
  for (const auto& [name, tensor] : quantised) hasher.add(digest_of(bytes_in(*tensor)));
  return hasher.finish();
}

}  // namespace hr::train
