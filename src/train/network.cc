#include "train/network.h"

#include <algorithm>
#include <numeric>

#include "base/element.h"
#include "base/fail.h"
#include "lower/host.h"
#include "lower/source.h"

namespace hr::train {
namespace {

constexpr size_t kFirstStatistic = 3;

// An export must be a plain inference model. Lowering brings the other mode back.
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

void add_copy(GraphDef& graph, WeightDef weight, const std::string& name) {
  weight.name = name, weight.stored_as.reset();
  graph.weights.push_back(std::move(weight));
}

// Exporters merge equal tensors: behind Identity nodes, and a batch norm's statistics even directly.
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

// PyTorch writes split, chunk and unbind as a sequence and picks from it. A sequence has no gradient.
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
    fail<InputError>(layers.empty() ? "the model has no floating-point weights to train"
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
  for (const auto& [name, tensor] : frozen)
    hasher.add(digest_of({static_cast<const char*>(tensor->data()), tensor->byte_size()}));
  if (std::ranges::any_of(model_.weights,
                          [](const WeightDef& weight) { return weight.stored_as.has_value(); }))
    return hasher.finish();
  std::multiset<std::string> operators;
  for (const NodeDef& node : model_.nodes) operators.insert(node.op);
  operators.erase("Identity");
  for (const std::string& op : operators) hasher.add(op);
  return hasher.finish();
}

}  // namespace hr::train
