#include "quantise/graph/layers.h"

#include <map>
#include <utility>

#include "base/text.h"
#include "lower/lowering.h"

namespace hr::quantise {
namespace {

// Below these sizes, scales and new nodes take more room than is saved.
constexpr int64_t kSmallestTable = 4096;
constexpr int64_t kNarrowestTable = 16;

struct WeightUse {
  size_t input;
  LayerKind kind;
  int64_t output_axis;
};

std::vector<WeightUse> weight_uses_of(const NodeDef& node) {
  using enum LayerKind;
  const lower::NodeView view(node, /*opset=*/0);
  if (is_op(node, {"Conv"})) return {{1, kConvolution, 0}};
  if (is_op(node, {"MatMul"})) return {{1, kMatrix, 1}};
  if (is_op(node, {"Gemm"})) {
    const bool is_plain = !view.flag("transA") && view.number("alpha", 1) == 1 && view.number("beta", 1) == 1;
    return {{1, is_plain ? kMatrix : kOther, view.flag("transB") ? 0 : 1}};
  }
  if (is_op(node, {"Gather"}) && view.integer("axis", 0) == 0) return {{0, kTable, 0}};
  if (is_op(node, {"ConvTranspose"})) return {{1, kOther, 1}};
  if (is_op(node, {"LSTM", "GRU", "RNN"})) return {{1, kOther, 1}, {2, kOther, 1}};
  if (node.domain == lower::kMicrosoft && node.op == "Attention") return {{1, kOther, 1}};
  return {};
}

bool has_usual_shape(LayerKind kind, const Shape& shape) {
  if (shape.size() < 2 || product(shape) == 0) return false;
  if (kind == LayerKind::kTable)
    return shape.size() == 2 && product(shape) >= kSmallestTable && shape[1] >= kNarrowestTable;
  return kind != LayerKind::kMatrix || shape.size() == 2;
}

std::optional<Layer> as_layer(const NodeDef& node, const WeightUse& use, const Constants& constants) {
  constexpr size_t kBias = 2;
  // What is constant as a whole is folded when the model is compiled.
  if (constants.contains(node.outputs[0])) return std::nullopt;
  const std::optional<Constant> weights = constants.find_floats(node.inputs[use.input]);
  if (!weights || !has_usual_shape(use.kind, weights->shape())) return std::nullopt;
  const Shape& shape = weights->shape();
  Layer layer = {.node = &node, .weight_input = use.input, .kind = use.kind, .weights = *weights};
  layer.layout = {.outputs = shape[use.output_axis],
                  .depth = shape[1 - use.output_axis],
                  .taps = product(shape, 2, std::ssize(shape)),
                  .output_axis = use.output_axis};
  if (use.kind == LayerKind::kConvolution) layer.layout.groups = lower::NodeView(node, 0).count("group", 1);
  if (layer.layout.outputs % layer.layout.groups != 0) return std::nullopt;
  if (layer.is_product() && has_input(node, kBias)) {
    const std::optional<Floats> bias = constants.find_along(node.inputs[kBias], {1, layer.layout.outputs}, 1);
    layer.bias = bias.value_or(Floats());
    if (!bias) layer.kind = LayerKind::kOther;
  }
  return layer;
}

void add_layers(const GraphDef& graph, const Constants* outer, std::vector<Layer>& layers) {
  const Constants constants(graph, outer);
  for (const NodeDef& node : graph.nodes) {
    for (const auto& [attribute, subgraph] : node.subgraphs) add_layers(*subgraph, &constants, layers);
    for (const WeightUse& use : weight_uses_of(node)) {
      std::optional<Layer> layer = as_layer(node, use, constants);
      if (!layer) continue;
      layer->is_nested = outer != nullptr;
      layers.push_back(std::move(*layer));
    }
  }
}

}  // namespace

std::string Layer::name() const {
  const std::string& own = node->name.empty() ? node->inputs[weight_input] : node->name;
  const bool is_second_of_node = weight_input == 2 && !node->name.empty();
  return is_second_of_node ? own + " (recurrent)" : own;
}

double Layer::work(const ValueShapes& shapes) const {
  if (kind == LayerKind::kTable) return 0;
  const auto size = static_cast<double>(weights.size());
  if (!is_product() || is_nested || shapes.empty()) return size;
  // Reading or writing a value takes about as long as this many.
  constexpr double kWorkOfValue = 30;
  const auto results = static_cast<double>(product(shapes.at(output())));
  const auto inputs = static_cast<double>(product(shapes.at(input())));
  return results / static_cast<double>(layout.outputs) * size + kWorkOfValue * (inputs + results);
}

std::vector<Layer> find_layers(const GraphDef& graph) {
  std::vector<Layer> layers;
  add_layers(graph, /*outer=*/nullptr, layers);
  std::map<std::string, int> products;
  for (const Layer& layer : layers) products[layer.weights.key()] += layer.is_product() ? 1 : 0;
  for (Layer& layer : layers) layer.is_shared = products[layer.weights.key()] > 1;
  return layers;
}

Tensor scaled_weights(const Layer& layer, const Floats& input_factors, const Floats& output_factors) {
  const WeightLayout& layout = layer.layout;
  Tensor weights = layer.weights.read();
  const std::span<float> values = weights.mutable_values<float>();
  for (int64_t output = 0; output < layout.outputs; ++output) {
    const float output_factor = output_factors.empty() ? 1 : output_factors[output];
    const int64_t first_channel = layout.first_channel(output);
    for (int64_t place = 0; place < layout.depth; ++place) {
      const float factor = output_factor * (input_factors.empty() ? 1 : input_factors[first_channel + place]);
      for (float& value : values.subspan(layout.index(output, place, 0), layout.taps)) value *= factor;
    }
  }
  return weights;
}

}  // namespace hr::quantise
