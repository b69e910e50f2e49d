#include "train/network/layers.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <ranges>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/element.h"
#include "lower/driver/check.h"
#include "train/network/graph_edits.h"

namespace hr::train {
namespace {

bool reads_only_shape(const NodeDef& node) { return node.op == "Shape" || node.op == "Size"; }

// A Loop also carries weights, but gives those back as they came.
bool is_loop_state(const NodeDef& node, size_t input) {
  constexpr size_t kFirstCarriedInput = 2;
  if (node.op != "Loop" || input < kFirstCarriedInput || input >= node.inputs.size()) return false;
  const GraphDef& body = *node.subgraphs.begin()->second;
  if (input >= body.inputs.size() || input > body.outputs.size()) return false;
  NameSet unchanged = {body.inputs[input].name};
  for (const NodeDef& inner : body.nodes) {
    if (inner.op == "Identity" && unchanged.contains(inner.inputs[0])) unchanged.insert(inner.outputs[0]);
  }
  return !unchanged.contains(body.outputs[input - 1].name);
}

// The values that are known while compiling and go into a size or a choice.
NameSet values_needed_to_compile(const GraphDef& graph) {
  NameSet known = {""};
  for (const WeightDef& weight : graph.weights) known.insert(weight.name);
  const auto is_known = [&](const std::string& name) { return known.contains(name); };
  for (const NodeDef& node : graph.nodes) {
    if (reads_only_shape(node) || std::ranges::all_of(node.inputs, is_known))
      known.insert(node.outputs.begin(), node.outputs.end());
  }

  NameSet needed;
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const NodeDef& node : std::views::reverse(graph.nodes)) {
    const bool needs_all_inputs = !reads_only_shape(node) && std::ranges::any_of(node.outputs, is_needed);
    const uint32_t by_value = lower::find_lowering(graph, node)->by_value;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      const bool is_read_by_value = i < 32 && (by_value >> i & 1) != 0;
      if (!name.empty() && is_known(name) && (needs_all_inputs || is_read_by_value)) needed.insert(name);
    }
  }
  return needed;
}

// This is for masks, which show such values in their first rows.
bool starts_with_huge_values(const Tensor& tensor) {
  constexpr int64_t kElementsToCheck = 4096;
  constexpr double kHugeValue = 1e30;
  const Load<double> read = loader<double>(tensor.dtype());
  for (int64_t i = 0; i < std::min(tensor.size(), kElementsToCheck); ++i) {
    const double value = read(tensor.data(), i);
    if (std::isnan(value) || std::abs(value) >= kHugeValue) return true;
  }
  return false;
}

bool is_float_array(const WeightDef& weight) {
  const Tensor& tensor = weight.tensor;
  return is_arithmetic_float(tensor.dtype()) && !tensor.shape().empty() && tensor.size() > 0;
}

// The nodes of one TFLite operator are named after it, with a slash. Empty for any other node.
std::string_view tflite_operator_of(const NodeDef& node) {
  const std::string_view name = node.name;
  if (!name.ends_with("/" + node.outputs[0])) return {};
  return name.substr(0, name.rfind('/'));
}

bool is_product_without_bias(const NodeDef& node) {
  return (node.op == "MatMul" || node.op == "Gemm" || node.op == "Conv") && node.inputs.size() == 2;
}

class LayerFinder {
 public:
  explicit LayerFinder(const GraphDef& graph) : graph_(graph) {
    for (const TensorSpec& output : graph.outputs) outputs_.insert(output.name);
    for (const WeightDef& weight : graph.weights) stored_.emplace(weight.name, &weight.tensor);
    mark_stored_tensors();
  }

  std::vector<Layer> find() && {
    const std::vector<bool> is_live = live_nodes(graph_);
    for (size_t position = 0; position < graph_.nodes.size(); ++position) {
      if (is_live[position]) visit(position);
    }
    return std::move(layers_);
  }

 private:
  void mark_stored_tensors() {
    const bool is_tflite = is_from_tflite(graph_);
    // Some exporters put all weights into Constant nodes.
    const bool has_initializers = std::ranges::any_of(
        graph_.weights, [](const WeightDef& weight) { return is_float_array(weight) && !weight.is_inline; });
    const NameSet needed_to_compile = values_needed_to_compile(graph_);
    weights_behind_[""] = {};
    for (const WeightDef& weight : graph_.weights) {
      const bool is_stored_as_weight =
          is_tflite ? weight.stored_as.has_value() : !weight.is_inline || !has_initializers;
      const bool may_be_weight = is_stored_as_weight && is_float_array(weight) &&
                                 !needed_to_compile.contains(weight.name) &&
                                 !starts_with_huge_values(weight.tensor);
      weights_behind_[weight.name] = may_be_weight ? Names{weight.name} : Names();
    }
  }

  bool is_state_of_zeros(const NodeDef& node, size_t input) const {
    if (!is_initial_recurrent_state(node, input) && !is_loop_state(node, input)) return false;
    const auto found = stored_.find(node.inputs[input]);
    return found != stored_.end() && std::ranges::all_of(bytes_in(*found->second), std::logical_not());
  }

  void visit(size_t position) {
    const NodeDef& node = graph_.nodes[position];
    const Names reads = reads_of(node);
    bool reads_data = !node.subgraphs.empty();
    Names weights;
    NameSet seen;
    for (size_t i = 0; i < reads.size(); ++i) {
      const auto found = weights_behind_.find(reads[i]);
      if (found == weights_behind_.end()) {
        reads_data = true;
        continue;
      }
      if (is_setting(node, i) || is_state_of_zeros(node, i)) continue;
      for (const std::string& name : found->second) {
        if (seen.insert(name).second) weights.push_back(name);
      }
    }

    const bool makes_output =
        std::ranges::any_of(node.outputs, [&](const std::string& name) { return outputs_.contains(name); });
    if (!reads_data && !makes_output) {
      for (const std::string& output : node.outputs) weights_behind_.emplace(output, weights);
    } else if (!weights.empty()) {
      add_to_layer(position, weights);
    }
  }

  // The latest layer that ends in the same TFLite operator, or in the product to which `node` adds a bias.
  std::optional<size_t> layer_continued_by(const NodeDef& node) const {
    const auto last_node_of = [&](size_t layer) -> const NodeDef& {
      return graph_.nodes[layers_[layer].nodes.back()];
    };
    std::optional<size_t> latest;
    const std::string_view tflite_operator = tflite_operator_of(node);
    if (const auto found = layer_of_operator_.find(tflite_operator); found != layer_of_operator_.end()) {
      if (tflite_operator_of(last_node_of(found->second)) == tflite_operator) latest = found->second;
    }
    if (node.op != "Add") return latest;
    for (const std::string& input : node.inputs) {
      const auto found = layer_of_product_.find(input);
      if (found != layer_of_product_.end() && last_node_of(found->second).outputs[0] == input)
        latest = std::max(latest.value_or(0), found->second);
    }
    return latest;
  }

  void add_to_layer(size_t position, const Names& weights) {
    const NodeDef& node = graph_.nodes[position];
    const size_t index = layer_continued_by(node).value_or(layers_.size());
    if (index == layers_.size()) layers_.emplace_back();
    Layer& layer = layers_[index];
    layer.nodes.push_back(position);
    layer.weights.insert(layer.weights.end(), weights.begin(), weights.end());

    if (const std::string_view name = tflite_operator_of(node); !name.empty())
      layer_of_operator_[name] = index;
    if (is_product_without_bias(node)) layer_of_product_[node.outputs[0]] = index;
  }

  const GraphDef& graph_;
  NameSet outputs_;
  std::unordered_map<std::string_view, const Tensor*> stored_;
  /// For each value that depends on no data, the weights that it is made from.
  std::unordered_map<std::string, Names> weights_behind_;
  std::vector<Layer> layers_;
  std::unordered_map<std::string_view, size_t> layer_of_operator_;
  std::unordered_map<std::string_view, size_t> layer_of_product_;
};

}  // namespace

std::vector<bool> live_nodes(const GraphDef& graph) {
  NameSet needed;
  for (const TensorSpec& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
  std::vector<bool> is_live(graph.nodes.size());
  for (int64_t i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    if (std::ranges::none_of(graph.nodes[i].outputs, is_needed)) continue;
    is_live[i] = true;
    const Names reads = reads_of(graph.nodes[i]);
    needed.insert(reads.begin(), reads.end());
  }
  return is_live;
}

std::vector<Layer> find_layers(const GraphDef& graph) { return LayerFinder(graph).find(); }

NameSet tied_weights(const std::vector<Layer>& layers) {
  NameSet seen;
  NameSet tied;
  for (const Layer& layer : layers) {
    for (const std::string& name : layer.weights) {
      if (!seen.insert(name).second) tied.insert(name);
    }
  }
  return tied;
}

bool is_setting(const NodeDef& node, size_t input) {
  static const std::map<std::string_view, size_t> kFirstSetting = {
      {"BatchNormalization", kRunningMeanInput},
      {"CastLike", 1},
      {"Clip", 1},
      {"DequantizeLinear", 0},
      {"Dropout", 1},
      {"Equal", 0},
      {"Greater", 0},
      {"GreaterOrEqual", 0},
      {"GridSample", 1},
      {"Less", 0},
      {"LessOrEqual", 0},
      {"Pad", 1},
      {"Pow", 1},
      {"QuantizeLinear", 1},
      {"Resize", 1},
      {"RoiAlign", 1},
      {"RotaryEmbedding", 1},
      {"Shape", 0},
      {"Size", 0},
      {"STFT", 1},
  };
  const auto found = kFirstSetting.find(node.op);
  return found != kFirstSetting.end() && input >= found->second && input < node.inputs.size();
}

bool is_initial_recurrent_state(const NodeDef& node, size_t input) {
  constexpr size_t kInitialHidden = 5;
  constexpr size_t kInitialCell = 6;
  const bool is_recurrent = node.op == "LSTM" || node.op == "GRU" || node.op == "RNN";
  return is_recurrent && (input == kInitialHidden || input == kInitialCell) && input < node.inputs.size();
}

bool matches(std::string_view pattern, std::string_view name) {
  constexpr size_t kNotFound = std::string_view::npos;
  size_t star = pattern.find('*');
  if (star == kNotFound) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == kNotFound) return name.ends_with(pattern);
    const std::string_view between_stars = pattern.substr(0, star);
    const size_t start = name.find(between_stars);
    if (start == kNotFound) return false;
    name.remove_prefix(start + between_stars.size());
  }
}

LayerSearch::LayerSearch(const GraphDef& graph, const std::vector<Layer>& layers)
    : graph_(graph), layers_(layers) {
  for (const Layer& layer : layers) {
    const auto add_name = [&](std::string_view name) {
      if (name.empty()) return;
      std::vector<const Layer*>& named = layers_by_name_[name];
      if (named.empty() || named.back() != &layer) named.push_back(&layer);
    };
    for (const std::string& weight : layer.weights) add_name(weight);
    for (const size_t position : layer.nodes) {
      add_name(graph.nodes[position].name);
      add_name(tflite_operator_of(graph.nodes[position]));
    }
  }
}

Names LayerSearch::matching_weights(const Layer& layer, std::string_view pattern) const {
  for (const size_t position : layer.nodes) {
    const NodeDef& node = graph_.nodes[position];
    if (matches(pattern, node.name) || matches(pattern, tflite_operator_of(node))) return layer.weights;
  }
  Names weights = layer.weights;
  std::erase_if(weights, [&](const std::string& name) { return !matches(pattern, name); });
  return weights;
}

std::vector<LayerSearch::Match> LayerSearch::find(std::string_view pattern) const {
  std::vector<Match> found;
  const auto add_if_matching = [&](const Layer& layer) {
    Names weights = matching_weights(layer, pattern);
    if (!weights.empty()) found.push_back({&layer, std::move(weights)});
  };
  if (pattern.find('*') != std::string_view::npos) {
    for (const Layer& layer : layers_) add_if_matching(layer);
  } else if (const auto named = layers_by_name_.find(pattern); named != layers_by_name_.end()) {
    for (const Layer* layer : named->second) add_if_matching(*layer);
  }
  return found;
}

Names LayerSearch::all_names() const {
  Names names;
  for (const Layer& layer : layers_) {
    names.insert(names.end(), layer.weights.begin(), layer.weights.end());
    const NodeDef& first = graph_.nodes[layer.nodes[0]];
    if (first.name.empty()) continue;
    const std::string_view tflite_operator = tflite_operator_of(first);
    names.emplace_back(tflite_operator.empty() ? std::string_view(first.name) : tflite_operator);
  }
  return names;
}

}  // namespace hr::train
