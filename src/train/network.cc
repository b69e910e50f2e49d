#include "train/network.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/log.h"
#include "lower/source.h"
#include "train/constants.h"

namespace hr::train {
namespace {

std::vector<Layer> without_constants(std::vector<Layer> layers, const std::set<std::string>& constants) {
  for (Layer& layer : layers)
    std::erase_if(layer.weights, [&](const std::string& name) { return constants.contains(name); });
  std::erase_if(layers, [](const Layer& layer) { return layer.weights.empty(); });
  return layers;
}

// A pattern takes constants only if it fits no weight. A full name takes any tensor, even a scalar.
void choose_by_name(GraphDef& graph, const std::vector<Layer>& layers, const std::set<std::string>& constants,
                    const std::string& pattern, Names& chosen) {
  const size_t before = chosen.size();
  Names fitting;
  for (const Layer& layer : layers) {
    std::ranges::copy_if(layer.weights, std::back_inserter(fitting),
                         [&, is_whole = is_named(graph, layer, pattern)](const std::string& name) {
                           return is_whole || matches(pattern, name);
                         });
  }
  const auto is_constant = [&](const std::string& name) { return constants.contains(name); };
  if (!std::ranges::all_of(fitting, is_constant)) std::erase_if(fitting, is_constant);
  chosen.insert(chosen.end(), fitting.begin(), fitting.end());
  const WeightDef* constant = find_weight(graph, pattern);
  const auto has_as_statistic = [&](const NodeDef& node) {
    return node.op == "BatchNormalization" &&
           std::count(node.inputs.begin() + kFirstStatistic, node.inputs.end(), pattern) > 0;
  };
  if (constant != nullptr && is_arithmetic_float(constant->tensor.dtype()) &&
      std::ranges::none_of(graph.nodes, has_as_statistic))
    chosen.push_back(pattern);
  if (chosen.size() == before)
    fail<InputError>("trainable has ", quote(pattern),
                     ", which names neither a floating-point weight nor a node that has one",
                     suggest(pattern, all_names(graph, layers)));
}

Names choose_weights(GraphDef& graph, const std::vector<Layer>& stored,
                     const std::set<std::string>& constants, const Settings& settings) {
  Names chosen;
  if (const auto* patterns = std::get_if<Names>(&settings.trainable)) {
    for (const std::string& pattern : *patterns) choose_by_name(graph, stored, constants, pattern, chosen);
    return chosen;
  }
  const std::vector<Layer> layers = without_constants(stored, constants);
  const auto* given = std::get_if<int64_t>(&settings.trainable);
  const int64_t count = given != nullptr ? *given : settings.lora ? 0 : std::ssize(layers);
  // A count may take in operators that have only constants, because a file does not show which those are.
  if (count < 0 || count > std::ssize(stored))
    fail<InputError>("trainable is ", count, ", but the model has ", count_of(layers.size(), "operator"),
                     " with weights");
  for (const Layer& layer : std::span(layers).last(std::min(count, std::ssize(layers))))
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
  constants_ = find_constants(model_, layers);
  std::ranges::copy(choose_weights(model_, layers, constants_, settings), std::back_inserter(chosen));
  for (const std::string& name : chosen) constants_.erase(name);
  if (!constants_.empty()) log(LogLevel::kInfo, note_on_constants(constants_.size()));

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

std::string Network::note_on_constants(size_t most_names) const {
  Names names(constants_.begin(), constants_.end());
  names.resize(std::min(names.size(), most_names));
  const size_t rest = constants_.size() - names.size();
  return join("taken for constants, and not trained unless trainable names them: ", quote_all(names),
              rest > 0 ? join(" and ", rest, " more, which HEADRACE_LOG=info lists") : "");
}

Tensor Network::constant(const std::string& name) const {
  const Tensor& stored = std::ranges::find(model_.weights, name, &WeightDef::name)->tensor;
  return is_half(stored.dtype()) ? convert(stored, DType::kFloat32) : stored;
}

NamedTensors Network::changed_constants() const {
  NamedTensors changed;
  for (const auto& [name, original] : original_constants_) changed[name] = constant(name);
  return changed;
}

void Network::change_constants(const NamedTensors& values) {
  NamedTensors all = std::exchange(original_constants_, {});
  for (const auto& [name, value] : values) {
    const Tensor original = all.contains(name) ? all[name] : find_weight(model_, name)->tensor;
    original_constants_[name] = original;
    all[name] = convert(value, original.dtype()).clone();
  }
  for (const auto& [name, value] : all) {
    find_weight(model_, name)->tensor = value;
    find_weight(to_compile_, name)->tensor = value;
  }
}

Digest Network::identity() const {
  std::set<std::string> changing;
  for (const Parameter& parameter : parameters_) changing.insert(parameter.name);
  for (const auto& [name, original] : original_constants_) changing.insert(name);
  return identity_without(changing);
}

Digest Network::identity_without(const std::set<std::string>& left_out) const {
  Hasher hasher;
  std::map<std::string, const Tensor*> frozen;
  for (const WeightDef& weight : model_.weights) {
    if (!weight_names_.contains(weight.name) || left_out.contains(weight.name)) continue;
    const auto original = original_constants_.find(weight.name);
    frozen[weight.name] = original != original_constants_.end() ? &original->second : &weight.tensor;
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
