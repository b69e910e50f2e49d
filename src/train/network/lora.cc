#include "train/network/lora.h"

#include <set>
#include <span>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"
#include "train/network/layers.h"
#include "train/network/linear_weights.h"

namespace hr::train {
namespace {

// The layers that start with a matrix product, each with only the matrix as its weight.
std::vector<Layer> adaptable_layers(const GraphIndex& index) {
  const std::vector<Layer> layers = find_layers(index.graph());
  // Merging into a tied weight would change its other reader too.
  const NameSet tied = tied_weights(layers);
  NameSet candidates;
  for (const Layer& layer : layers) candidates.insert(layer.weights.begin(), layer.weights.end());

  std::vector<Layer> adaptable;
  for (const Layer& layer : layers) {
    const NodeDef& node = index.graph().nodes[layer.nodes[0]];
    if (node.op == "Conv") continue;
    const WeightDef* weight = linear_weight_of(index, node).weight;
    if (weight != nullptr && candidates.contains(weight->name) && !tied.contains(weight->name))
      adaptable.push_back({layer.nodes, {weight->name}});
  }
  return adaptable;
}

// Positions among the graph's nodes.
std::set<size_t> choose_products(const GraphIndex& index, const Names& patterns) {
  const std::vector<Layer> layers = adaptable_layers(index);
  const LayerSearch search(index.graph(), layers);
  std::set<size_t> chosen;
  for (const std::string& pattern : patterns) {
    const std::vector<LayerSearch::Match> found = search.find(pattern);
    if (found.empty()) {
      fail<InputError>("LoRA's target ", quote(pattern),
                       " names no matrix product that has a weight of its own",
                       suggest(pattern, search.all_names()));
    }
    for (const LayerSearch::Match& match : found) chosen.insert(match.layer->nodes[0]);
  }
  return chosen;
}

// Adds x * down * scale * up to the result of the product at `position`.
void add_adapter_nodes(GraphIndex& index, size_t position, const LoraAdapter& adapter, DType dtype) {
  const NodeDef product = index.graph().nodes[position];
  const lower::NodeView view(product, 0);
  const auto apply = [&](const char* op, Names inputs) {
    std::string output = index.unique_name(adapter.weight + ".lora");
    index.add_node({.op = op, .name = product.name, .inputs = std::move(inputs), .outputs = {output}});
    return output;
  };
  const Tensor factor = scalar_of(dtype, adapter.scale * view.number("alpha", 1));
  const std::string scale = index.add_tensor(adapter.weight + ".lora_scale", factor);
  const std::string x = view.flag("transA") ? apply("Transpose", {product.inputs[0]}) : product.inputs[0];
  const std::string low_rank = apply("MatMul", {x, adapter.down});
  const std::string scaled = apply("Mul", {low_rank, scale});
  const std::string change = apply("MatMul", {scaled, adapter.up});

  const std::string frozen = index.unique_name(product.outputs[0] + ".frozen");
  index.graph().nodes[position].outputs = {frozen};
  index.add_node({.op = "Add", .name = product.name, .inputs = {frozen, change}, .outputs = product.outputs});
}

}  // namespace

std::vector<LoraAdapter> add_adapters(GraphDef& graph, const LoRA& lora, std::mt19937_64& random) {
  GraphIndex index(graph);
  std::vector<LoraAdapter> adapters;
  for (const size_t position : choose_products(index, lora.targets)) {
    const auto [weight, output_axis] = linear_weight_of(index, graph.nodes[position]);
    const int64_t inputs = weight->tensor.shape()[1 - output_axis];
    const int64_t outputs = weight->tensor.shape()[output_axis];
    const DType dtype = weight->stored_as ? DType::kFloat32 : weight->tensor.dtype();

    LoraAdapter& adapter = adapters.emplace_back();
    adapter.weight = weight->name;
    adapter.is_transposed = output_axis == 0;
    adapter.scale = lora.alpha / static_cast<double>(lora.rank);
    adapter.down = index.add_tensor(adapter.weight + ".lora_a",
                                    initial_weights(dtype, {inputs, lora.rank}, inputs, random));
    adapter.up = index.add_tensor(adapter.weight + ".lora_b", Tensor::zeros(dtype, {lora.rank, outputs}));
    add_adapter_nodes(index, position, adapter, dtype);
  }
  return adapters;
}

Tensor merge_adapter(const LoraAdapter& adapter, const Tensor& weight, const Tensor& down, const Tensor& up) {
  const Tensor wide_down = convert(down, DType::kFloat64);
  const Tensor wide_up = convert(up, DType::kFloat64);
  Tensor merged = convert(weight, DType::kFloat64).clone();
  const std::span<const double> a = wide_down.values<double>();
  const std::span<const double> b = wide_up.values<double>();
  const std::span<double> sums = merged.mutable_values<double>();

  const int64_t inputs = down.shape()[0];
  const int64_t rank = down.shape()[1];
  const int64_t outputs = up.shape()[1];
  for (int64_t i = 0; i < inputs; ++i) {
    for (int64_t j = 0; j < outputs; ++j) {
      double change = 0;
      for (int64_t k = 0; k < rank; ++k) change += a[i * rank + k] * b[k * outputs + j];
      const int64_t element = adapter.is_transposed ? j * inputs + i : i * outputs + j;
      sums[element] += adapter.scale * change;
    }
  }
  return convert(merged, down.dtype());
}

}  // namespace hr::train
