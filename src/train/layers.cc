#include "train/layers.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/dtype_traits.h"
#include "base/element.h"
#include "lower/check.h"

namespace hr::train {
namespace {

using NameSet = std::set<std::string>;

bool reads_only_shape(const NodeDef& node) { return node.op == "Shape" || node.op == "Size"; }

// A loop also carries weights, but gives them back as they came.
bool is_state(const NodeDef& node, size_t input) {
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN")
    return (input == 5 || input == 6) && input < node.inputs.size();
  if (node.op != "Loop" || input < 2 || input >= node.inputs.size()) return false;
  const GraphDef& body = *node.subgraphs.begin()->second;
  if (input >= body.inputs.size() || input > body.outputs.size()) return false;
  NameSet unchanged = {body.inputs[input].name};
  for (const NodeDef& inner : body.nodes) {
    if (inner.op == "Identity" && unchanged.contains(inner.inputs[0])) unchanged.insert(inner.outputs[0]);
  }
  return !unchanged.contains(body.outputs[input - 1].name);
}

bool names_zeros(const GraphDef& graph, const std::string& name) {
  const auto weight = std::ranges::find(graph.weights, name, &WeightDef::name);
  return weight != graph.weights.end() && std::ranges::all_of(bytes_in(weight->tensor), std::logical_not());
}

// What is known while compiling and goes into a size or a choice.
NameSet needed_by_value(const GraphDef& graph) {
  NameSet known = {""}, needed;
  for (const WeightDef& weight : graph.weights) known.insert(weight.name);
  for (const NodeDef& node : graph.nodes) {
    if (reads_only_shape(node) ||
        std::ranges::all_of(node.inputs, [&](const auto& name) { return known.contains(name); }))
      known.insert(node.outputs.begin(), node.outputs.end());
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_needed =
        !reads_only_shape(*node) &&
        std::ranges::any_of(node->outputs, [&](const auto& name) { return needed.contains(name); });
    const uint32_t by_value = lower::find_lowering(graph, *node)->by_value;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const std::string& name = node->inputs[i];
      if (!name.empty() && known.contains(name) && (is_needed || (i < 32 && (by_value >> i & 1) != 0)))
        needed.insert(name);
    }
  }
  return needed;
}

bool is_finite(const Tensor& tensor) {
  const Load<double> read = loader<double>(tensor.dtype());
  // Masks are what this is for, and they show it early.
  for (int64_t i = 0; i < std::min<int64_t>(tensor.size(), 4096); ++i) {
    if (!(std::abs(read(tensor.data(), i)) < 1e30)) return false;
  }
  return true;
}

// For each constant, the weight that it is, if any.
std::map<std::string, Names> weights_among_constants(const GraphDef& graph) {
  const auto is_real = [](const WeightDef& weight) {
    return is_arithmetic_float(weight.tensor.dtype()) && !weight.tensor.shape().empty() &&
           weight.tensor.size() > 0;
  };
  const bool is_tflite = is_from_tflite(graph);
  // Some exporters put all weights into Constant nodes.
  const bool has_initializers = std::ranges::any_of(
      graph.weights, [&](const WeightDef& weight) { return is_real(weight) && !weight.is_inline; });
  const NameSet fixed = needed_by_value(graph);
  std::map<std::string, Names> found = {{"", {}}};
  for (const WeightDef& weight : graph.weights) {
    const bool is_stored = is_tflite ? weight.stored_as.has_value() : !weight.is_inline || !has_initializers;
    found[weight.name] =
        is_stored && is_real(weight) && !fixed.contains(weight.name) && is_finite(weight.tensor)
            ? Names{weight.name}
            : Names();
  }
  return found;
}

// The nodes of one TFLite operator are named after it, with a slash.
std::string_view operator_of(const GraphDef& graph, size_t node) {
  const std::string_view name = graph.nodes[node].name;
  return name.ends_with("/" + graph.nodes[node].outputs[0]) ? name.substr(0, name.rfind('/'))
                                                            : std::string_view();
}

bool continues(const GraphDef& graph, const Layer& layer, size_t next) {
  const NodeDef &last = graph.nodes[layer.nodes.back()], &node = graph.nodes[next];
  if (!operator_of(graph, next).empty() && operator_of(graph, next) == operator_of(graph, layer.nodes.back()))
    return true;
  return node.op == "Add" && is_product(last) && last.inputs.size() == 2 &&
         std::ranges::count(node.inputs, last.outputs[0]) > 0;
}

}  // namespace

bool is_setting(const NodeDef& node, size_t input) {
  static const std::map<std::string_view, size_t> kFirstSetting = {{"BatchNormalization", 3},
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
                                                                   {"STFT", 1}};
  const auto found = kFirstSetting.find(node.op);
  return found != kFirstSetting.end() && input >= found->second && input < node.inputs.size();
}

std::vector<bool> live_nodes(const GraphDef& graph) {
  NameSet needed;
  for (const TensorSpec& output : graph.outputs) needed.insert(output.name);
  std::vector<bool> is_live(graph.nodes.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    is_live[i] = std::ranges::any_of(
        graph.nodes[i].outputs, [&](const auto& name) { return !name.empty() && needed.contains(name); });
    if (is_live[i]) std::ranges::copy(reads_of(graph.nodes[i]), std::inserter(needed, needed.end()));
  }
  return is_live;
}

std::vector<Layer> find_layers(const GraphDef& graph) {
  std::map<std::string, Names> made_from = weights_among_constants(graph);
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<Layer> layers;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!is_live[id]) continue;
    const NodeDef& node = graph.nodes[id];
    const Names reads = reads_of(node);
    Names weights;
    bool is_static = node.subgraphs.empty();
    for (size_t i = 0; i < reads.size(); ++i) {
      const auto found = made_from.find(reads[i]);
      is_static = is_static && found != made_from.end();
      if (found == made_from.end() || is_setting(node, i) ||
          (is_state(node, i) && names_zeros(graph, reads[i])))
        continue;
      std::ranges::copy_if(found->second, std::back_inserter(weights),
                           [&](const auto& name) { return std::ranges::count(weights, name) == 0; });
    }
    const auto is_output = [&](const TensorSpec& spec) {
      return std::ranges::count(node.outputs, spec.name) > 0;
    };
    if (is_static && std::ranges::none_of(graph.outputs, is_output)) {
      for (const std::string& output : node.outputs) made_from.emplace(output, weights);
    } else if (!weights.empty()) {
      auto layer = std::find_if(layers.rbegin(), layers.rend(),
                                [&](const Layer& each) { return continues(graph, each, id); });
      Layer& own = layer != layers.rend() ? *layer : layers.emplace_back();
      own.nodes.push_back(id);
      own.weights.insert(own.weights.end(), weights.begin(), weights.end());
    }
  }
  return layers;
}

bool matches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (name.remove_prefix(star);;) {
    pattern.remove_prefix(star + 1);
    if ((star = pattern.find('*')) == std::string_view::npos) return name.ends_with(pattern);
    const size_t at = name.find(pattern.substr(0, star));
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + star);
  }
}

bool is_named(const GraphDef& graph, const Layer& layer, std::string_view pattern) {
  return !pattern.empty() && std::ranges::any_of(layer.nodes, [&](size_t node) {
    return matches(pattern, graph.nodes[node].name) || matches(pattern, operator_of(graph, node));
  });
}

Names all_names(const GraphDef& graph, const std::vector<Layer>& layers) {
  Names names;
  for (const Layer& layer : layers) {
    names.insert(names.end(), layer.weights.begin(), layer.weights.end());
    const std::string_view whole = operator_of(graph, layer.nodes[0]);
    if (const std::string& name = graph.nodes[layer.nodes[0]].name; !name.empty())
      names.emplace_back(whole.empty() ? name : whole);
  }
  return names;
}

bool is_product(const NodeDef& node) { return node.op == "MatMul" || node.op == "Gemm" || node.op == "Conv"; }

}  // namespace hr::train
