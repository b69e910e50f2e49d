#include "train/network.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/source.h"

namespace hr::train {
namespace {

// A constant that is not taken for a weight, such as a scalar, can still be asked for by its full name.
void choose_by_name(GraphDef& graph, const std::vector<Layer>& layers, const std::string& pattern,
                    Names& chosen) {
  const size_t before = chosen.size();
  for (const Layer& layer : layers) {
    std::ranges::copy_if(layer.weights, std::back_inserter(chosen),
                         [&, is_whole = is_named(graph, layer, pattern)](const std::string& name) {
                           return is_whole || matches(pattern, name);
                         });
  }
  const WeightDef* constant = find_weight(graph, pattern);
  const auto has_as_statistic = [&](const NodeDef& node) {
    return node.op == "BatchNormalization" &&
           std::count(node.inputs.begin() + kFirstStatistic, node.inputs.end(), pattern) > 0;
  };
  if (constant != nullptr && constant->tensor.dtype() <= DType::kBFloat16 &&
      std::ranges::none_of(graph.nodes, has_as_statistic))
    chosen.push_back(pattern);
  if (chosen.size() == before)
    fail<InputError>("trainable has ", quote(pattern),
                     ", which names neither a floating-point weight nor a node that has one",
                     suggest(pattern, all_names(graph, layers)));
}

Names choose_weights(GraphDef& graph, const std::vector<Layer>& layers, const Settings& settings) {
  Names chosen;
  if (const auto* patterns = std::get_if<Names>(&settings.trainable)) {
    for (const std::string& pattern : *patterns) choose_by_name(graph, layers, pattern, chosen);
    return chosen;
  }
  const auto* given = std::get_if<int64_t>(&settings.trainable);
  const int64_t count = given != nullptr ? *given : settings.lora ? 0 : std::ssize(layers);
  if (count < 0 || count > std::ssize(layers))
    fail<InputError>("trainable is ", count, ", but the model has ", count_of(layers.size(), "operator"),
                     " with weights");
  for (const Layer& layer : std::span(layers).last(count))
    chosen.insert(chosen.end(), layer.weights.begin(), layer.weights.end());
  return chosen;
}

}  // namespace

Network::Network(GraphDef graph, const Settings& settings) : model_(lower::Source(std::move(graph)).graph()) {
  for (const std::vector<TensorSpec>* specs : {&model_.inputs, &model_.outputs}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.is_sequence || spec.is_optional)
        fail<ModelError>(quote(spec.name), " is not a plain tensor, so the model cannot be trained");
    }
  }
  if (model_.inputs.empty()) fail<ModelError>("the model has no inputs to train it on");
  leave_training_mode(model_), separate_aliases(model_);
  std::mt19937_64 random(settings.seed);
  Names chosen = settings.classes ? replace_head(model_, *settings.classes, random, resized_) : Names();
  const std::vector<Layer> layers = find_layers(model_);
  for (const Layer& layer : layers) weight_names_.insert(layer.weights.begin(), layer.weights.end());
  std::ranges::copy(choose_weights(model_, layers, settings), std::back_inserter(chosen));

  to_compile_ = model_;
  slice_instead_of_splitting(to_compile_);
  for (const VariableDef& variable : std::exchange(to_compile_.variables, {}))
    to_compile_.weights.push_back({variable.name, variable.initial});
  if (settings.lora) adapters_ = add_adapters(to_compile_, *settings.lora, random);
  for (const Adapter& adapter : adapters_) chosen.insert(chosen.end(), {adapter.down, adapter.up});
  for (const std::string& name : chosen) take_parameter(name, false);
  if ((trained_count_ = parameters_.size()) == 0)
    fail<InputError>(
        layers.empty()
            ? "the model has no floating-point weights to train; if it is quantised, train its original"
            : "trainable leaves no weight to train");
  for (const NodeDef& node : model_.nodes) {
    if (node.op != "BatchNormalization") continue;
    const bool trains =
        std::ranges::count(chosen, node.inputs[1]) + std::ranges::count(chosen, node.inputs[2]) > 0;
    const Names statistics(node.inputs.begin() + kFirstStatistic, node.inputs.end());
    if (!std::ranges::all_of(statistics,
                             [&](const std::string& name) { return find_weight(model_, name) != nullptr; }))
      continue;
    for (const std::string& name : statistics)
      trains ? take_parameter(name, true) : void(weight_names_.insert(name));
  }
}

void Network::take_parameter(const std::string& name, bool is_statistic) {
  const WeightDef* weight = find_weight(to_compile_, name);
  if (weight == nullptr) return;
  const DType stored = weight->tensor.dtype();
  const Tensor value = is_half(stored) ? convert(weight->tensor, DType::kFloat32) : weight->tensor.clone();
  std::erase_if(to_compile_.weights, [&](const WeightDef& each) { return each.name == name; });
  parameters_.push_back({name, value, is_statistic});
  weight_names_.insert(name);
  // This frees the file's copy.
  if (WeightDef* exported = find_weight(model_, name); exported != nullptr && !is_half(stored))
    exported->tensor = value;
  const std::string input = is_half(stored) ? free_name(to_compile_, name + ".float32") : name;
  to_compile_.inputs.push_back(
      {input, value.dtype(), std::vector<Dim>(value.shape().begin(), value.shape().end())});
  if (input != name)
    to_compile_.nodes.push_back(
        {.op = "Cast", .inputs = {input}, .outputs = {name}, .attributes = {{"to", onnx_code_of(stored)}}});
}

NamedTensors Network::weights() const {
  NamedTensors all;
  for (const WeightDef& weight : model_.weights) {
    if (weight_names_.contains(weight.name)) all[weight.name] = weight.tensor;
  }
  for (const Parameter& parameter : parameters_) all[parameter.name] = parameter.value;
  for (const Adapter& each : adapters_)
    all[each.weight] = merged(each, all[each.weight], all[each.down], all[each.up]);
  return all;
}

Digest Network::identity() const {
  Hasher hasher;
  std::map<std::string, const Tensor*> frozen;
  for (const WeightDef& weight : model_.weights) {
    if (weight_names_.contains(weight.name) &&
        std::ranges::count(parameters_, weight.name, &Parameter::name) == 0)
      frozen[weight.name] = &weight.tensor;
  }
  for (const auto& [name, tensor] : frozen) hasher.add(digest_of(bytes_in(*tensor)));
  if (is_from_tflite(model_)) return hasher.finish();
  std::multiset<std::string> operators;
  for (const NodeDef& node : model_.nodes) operators.insert(node.op);
  operators.erase("Identity");
  for (const std::string& op : operators) hasher.add(op);
  return hasher.finish();
}

}  // namespace hr::train
