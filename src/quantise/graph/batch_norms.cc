#include "quantise/graph/batch_norms.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lower/node_context.h"
#include "quantise/graph/layers.h"
#include "quantise/values.h"

namespace hr::quantise {
namespace {

// y = x * factor + term, for each channel.
struct Affine {
  Floats factors;
  Floats terms;
};

std::optional<Affine> batch_norm_as_affine(const NodeDef& node, int64_t channels,
                                           const Constants& constants) {
  const lower::NodeView view(node, /*opset=*/0);
  if (node.outputs.size() > 1 || view.flag("training_mode")) return std::nullopt;
  enum Operand : uint8_t { kScale, kBias, kMean, kVariance };
  std::vector<Floats> operands;
  for (const std::string& input : std::span(node.inputs).subspan(1)) {
    const std::optional<Floats> operand = constants.find_along(input, {channels}, 0);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  Affine affine;
  for (int64_t i = 0; i < channels; ++i) {
    const double factor =
        operands[kScale][i] / std::sqrt(operands[kVariance][i] + view.number("epsilon", 1e-5));
    affine.factors.push_back(static_cast<float>(factor));
    affine.terms.push_back(static_cast<float>(operands[kBias][i] - operands[kMean][i] * factor));
  }
  return affine;
}

// What `node` does to `value`, which is the result of `layer`.
std::optional<Affine> as_affine(const NodeDef& node, const std::string& value, const Layer& layer,
                                const Constants& constants) {
  const int64_t channels = layer.layout.outputs;
  if (is_op(node, {"BatchNormalization"})) return batch_norm_as_affine(node, channels, constants);
  if (!is_op(node, {"Add", "Mul"})) return std::nullopt;
  Shape shape(layer.weights.shape().size(), 1);
  shape[1] = channels;
  const std::optional<Floats> operand =
      constants.find_along(node.inputs[node.inputs[0] == value ? 1 : 0], shape, 1);
  if (!operand) return std::nullopt;
  if (node.op == "Add") return Affine{Floats(channels, 1), *operand};
  return Affine{*operand, Floats(channels, 0)};
}

struct Folded {
  Affine affine;
  /// The nodes that the layer replaces.
  std::vector<const NodeDef*> followers;
};

Folded fold_followers(const Layer& layer, const Uses& uses, const Constants& constants) {
  const int64_t channels = layer.layout.outputs;
  Folded folded = {.affine =
                       Affine{Floats(channels, 1), layer.bias.empty() ? Floats(channels, 0) : layer.bias}};
  std::string value = layer.output();
  while (const NodeDef* follower = uses.only_reader(value)) {
    const std::optional<Affine> next = as_affine(*follower, value, layer, constants);
    if (!next || !are_all_finite(next->factors) || !are_all_finite(next->terms)) break;
    for (int64_t i = 0; i < channels; ++i) {
      folded.affine.factors[i] *= next->factors[i];
      folded.affine.terms[i] = folded.affine.terms[i] * next->factors[i] + next->terms[i];
    }
    folded.followers.push_back(follower);
    value = follower->outputs[0];
  }
  return folded;
}

}  // namespace

void fold_batch_norms(GraphDef& graph) {
  const Uses uses(graph);
  const Constants constants(graph);
  GraphDef result = graph;
  GraphIndex index(result);
  const auto copy_of = [&](const NodeDef* node) -> NodeDef& {
    return result.nodes[node - graph.nodes.data()];
  };
  for (const Layer& layer : find_layers(graph)) {
    const bool takes_bias = layer.is_fittable() && layer.node->op != "MatMul";
    if (!takes_bias || layer.weights.dtype() != DType::kFloat32) continue;
    const Folded folded = fold_followers(layer, uses, constants);
    if (folded.followers.empty()) continue;
    NodeDef& node = copy_of(layer.node);
    const std::string name = node.inputs[1];
    node.inputs = {node.inputs[0],
                   index.add_tensor(name + ".folded", scaled_weights(layer, {}, folded.affine.factors)),
                   index.add_tensor(name + ".bias", Tensor::of(folded.affine.terms))};
    node.outputs[0] = folded.followers.back()->outputs[0];
    // Without outputs, they are unused.
    for (const NodeDef* follower : folded.followers) copy_of(follower).outputs.clear();
  }
  remove_unused(result);
  graph = std::move(result);
}

}  // namespace hr::quantise
