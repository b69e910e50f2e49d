#include "quantise/recipe/placement.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "lower/node_context.h"

namespace hr::quantise {
namespace {

enum class Role : uint8_t {
  /// It needs floats.
  kBarrier,
  /// It is part of an activation, or only changes a shape.
  kPasses,
  kReadsBytes,
};

// Follows the nodes in order, and sees through activations that take several of them.
class Roles {
 public:
  Roles(const GraphDef& graph, const ValueShapes& shapes) : constants_(graph), shapes_(shapes) {}

  Role next(const NodeDef& node) {
    const bool is_unary =
        is_op(node, {"Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish",
                     "Tanh", "Erf", "Gelu", "Elu", "Selu", "Softplus", "Mish"});
    if (is_unary || is_op(node, {"Add", "Mul", "Sub", "Div"})) {
      std::set<std::string> origins;
      for (const size_t input : data_inputs(node)) origins.insert(origin_of(node.inputs[input]));
      if (origins.size() != 1) return is_op(node, {"Add", "Mul"}) ? Role::kReadsBytes : Role::kBarrier;
      origins_[node.outputs[0]] = *origins.begin();
      return Role::kPasses;
    }
    if (is_op(node, {"Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Dropout", "Pad"}))
      return Role::kPasses;
    const bool is_pool = is_op(node, {"AveragePool", "GlobalAveragePool", "ReduceMean"});
    return is_pool || only_selects(node) || is_op(node, {"Concat"}) ? Role::kReadsBytes : Role::kBarrier;
  }

  std::vector<size_t> data_inputs(const NodeDef& node) const {
    const bool takes_several = is_op(node, {"Add", "Mul", "Sub", "Div", "Concat"});
    std::vector<size_t> inputs;
    for (size_t i = 0; i < (takes_several ? node.inputs.size() : 1); ++i) {
      if (!constants_.contains(node.inputs[i])) inputs.push_back(i);
    }
    return inputs;
  }

  // An operand that is broadcast, such as a gate, is too small to gain from bytes.
  std::vector<size_t> large_inputs(const NodeDef& node) const {
    std::vector<size_t> inputs = data_inputs(node);
    if (!is_op(node, {"Add", "Mul"})) return inputs;
    std::erase_if(
        inputs, [&](size_t input) { return shapes_.at(node.inputs[input]) != shapes_.at(node.outputs[0]); });
    return inputs;
  }

 private:
  const std::string& origin_of(const std::string& value) const {
    const auto found = origins_.find(value);
    return found == origins_.end() ? value : found->second;
  }

  const Constants constants_;
  const ValueShapes& shapes_;
  /// For a value that is an element-wise function of one other: that one.
  std::unordered_map<std::string, std::string> origins_;
};

}  // namespace

bool only_selects(const NodeDef& node) {
  if (is_op(node, {"Resize"})) {
    const std::string* mode = lower::NodeView(node, /*opset=*/0).find<std::string>("mode");
    return mode == nullptr || *mode == "nearest";
  }
  return is_op(node, {"Split", "Slice"}) || (is_op(node, {"MaxPool"}) && node.outputs.size() == 1);
}

Placement place_quantisers(const GraphDef& graph, const ValueShapes& shapes, const std::vector<Layer>& layers,
                           const Forms& forms) {
  NameSet after_layer;
  NameSet before_layer;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (forms[i] != Form::kInt8) continue;
    const Layer& layer = layers[i];
    const bool gives_float32 = layer.weights.dtype() == DType::kFloat32;
    if (layer.kind == LayerKind::kConvolution && gives_float32) after_layer.insert(layer.output());
    before_layer.insert(layer.input());
  }

  Roles roles(graph, shapes);
  std::vector<std::pair<const NodeDef*, Role>> on_the_way;
  for (const NodeDef& node : graph.nodes) {
    const Role role = roles.next(node);
    const auto follows_layer = [&](size_t input) { return after_layer.contains(node.inputs[input]); };
    if (role == Role::kBarrier || std::ranges::none_of(roles.data_inputs(node), follows_layer)) continue;
    after_layer.insert(node.outputs.begin(), node.outputs.end());
    on_the_way.emplace_back(&node, role);
  }

  Placement placement;
  const auto leads_to_layer = [&](const std::string& value) { return before_layer.contains(value); };
  for (const auto& [node, role] : std::views::reverse(on_the_way)) {
    if (std::ranges::none_of(node->outputs, leads_to_layer)) continue;
    for (const size_t input : roles.data_inputs(*node)) before_layer.insert(node->inputs[input]);
    if (role == Role::kReadsBytes) placement[node] = roles.large_inputs(*node);
  }
  return placement;
}

}  // namespace hr::quantise
