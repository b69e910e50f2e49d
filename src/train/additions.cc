#include "train/additions.h"

#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "engine/output_shapes.h"
#include "lower/lowering.h"

namespace hr::train {
namespace {

// As PyTorch starts a layer: uniform, within the inverse root of the inputs to each output.
Tensor initial_weights(DType dtype, const Shape& shape, int64_t inputs, std::mt19937_64& random) {
  std::vector<double> values(checked_size(shape));
  for (double& value : values)
    value = (static_cast<double>(random() >> 11) * 0x1p-52 - 1) / std::sqrt(inputs);
  return convert(Tensor::of(values, shape), dtype);
}

// The weight that a product's second operand is, and which of its axes makes the result's columns.
struct Matrix {
  WeightDef* weight = nullptr;
  size_t axis = 0;
};

Matrix matrix_of(GraphDef& graph, const NodeDef& product) {
  if (!is_product(product)) return {};
  size_t axis = product.op == "Conv" || lower::NodeView(product, 0).flag("transB") ? 0 : 1;
  for (std::string name = product.inputs[1];;) {
    if (WeightDef* weight = find_weight(graph, name)) {
      // Lowering has not checked any shape yet.
      const size_t rank = weight->tensor.shape().size();
      const bool fits = (product.op == "Conv" || rank == 2) && axis < rank && weight->tensor.size() > 0;
      return fits ? Matrix{weight, axis} : Matrix();
    }
    const auto maker = std::ranges::find(graph.nodes, Names{name}, &NodeDef::outputs);
    if (maker == graph.nodes.end() ||
        (maker->op != "Transpose" && maker->op != "Cast" && maker->op != "Identity"))
      return {};
    const Axes order = lower::NodeView(*maker, 0).integers("perm", Axes{1, 0});
    if (maker->op == "Transpose" &&
        (axis >= order.size() || !is_permutation_of_rank(order, std::ssize(order))))
      return {};
    if (maker->op == "Transpose") axis = order[axis];
    name = maker->inputs[0];
  }
}

bool is_read_once(const GraphDef& graph, const std::vector<Layer>& layers, const std::string& weight) {
  return std::ranges::count(all_names(graph, layers), weight) == 1;
}

// Reshapes after the head, and the outputs' declared shapes, name the old number of classes.
void resize_after(GraphDef& graph, size_t head, int64_t old, int64_t classes, Names& changed) {
  std::set<std::string> after = {graph.nodes[head].outputs[0]};
  for (const NodeDef& node : std::span(graph.nodes).subspan(head + 1)) {
    if (std::ranges::none_of(node.inputs, [&](const auto& name) { return after.contains(name); })) continue;
    after.insert(node.outputs.begin(), node.outputs.end());
    if (node.op != "Reshape") continue;
    const auto cast = std::ranges::find(graph.nodes, Names{node.inputs[1]}, &NodeDef::outputs);
    WeightDef* sizes = find_weight(
        graph, cast != graph.nodes.end() && cast->op == "Cast" ? cast->inputs[0] : node.inputs[1]);
    if (sizes == nullptr) continue;
    Tensor wide = convert(sizes->tensor, DType::kInt64).clone();
    const std::span<int64_t> values = wide.mutable_values<int64_t>();
    if (const auto found = std::find(values.rbegin(), values.rend(), old); found != values.rend())
      *found = classes;
    sizes->tensor = convert(wide, sizes->tensor.dtype());
    changed.push_back(sizes->name);
  }
  for (TensorSpec& output : graph.outputs) {
    if (!after.contains(output.name) || !output.shape) continue;
    std::vector<Dim>& dims = *output.shape;
    const auto last = std::find(dims.rbegin(), dims.rend(), Dim(old));
    const bool is_channels_first =
        graph.nodes[head].op == "Conv" && !graph.flatbuffer && dims.size() > 1 && dims[1] == Dim(old);
    if (last != dims.rend()) (is_channels_first ? dims[1] : *last) = classes;
  }
}

void adapt(GraphDef& graph, size_t product, const Adapter& adapter, DType dtype) {
  const NodeDef own = graph.nodes[product];
  const lower::NodeView view(own, 0);
  const auto add = [&](const char* op, Names inputs, Attributes attributes = {}) {
    std::string made = free_name(graph, adapter.weight + ".lora");
    graph.nodes.push_back({.op = op,
                           .name = own.name,
                           .inputs = std::move(inputs),
                           .outputs = {made},
                           .attributes = std::move(attributes)});
    return made;
  };
  const std::string scale = free_name(graph, adapter.weight + ".lora_scale");
  graph.weights.push_back({scale, scalar_of(dtype, adapter.scale * view.number("alpha", 1))});
  const std::string x = view.flag("transA") ? add("Transpose", {own.inputs[0]}) : own.inputs[0];
  const std::string change =
      add("MatMul", {add("Mul", {add("MatMul", {x, adapter.down}), scale}), adapter.up});
  const std::string plain = free_name(graph, own.outputs[0] + ".frozen");
  graph.nodes[product].outputs = {plain};
  graph.nodes.push_back({.op = "Add", .name = own.name, .inputs = {plain, change}, .outputs = own.outputs});
}

// On an encoder's first token, an image's means, or plain features.
Names append_head(GraphDef& graph, int64_t classes, std::mt19937_64& random) {
  const TensorSpec features = with_output_shapes(graph).outputs[0];
  const std::vector<Dim> dims = features.shape.value_or(std::vector<Dim>());
  const bool is_channels_first = dims.size() == 4 && !graph.flatbuffer;
  const std::optional<int64_t> width =
      dims.size() < 2 || dims.size() > 4 ? std::nullopt : dims[is_channels_first ? 1 : dims.size() - 1].size;
  if (!width || !is_float(features.dtype))
    fail<InputError>("a new head needs features of a known size, but output ", quote(features.name), " is ",
                     describe(features));
  const auto constant = [&](const char* name, const Tensor& tensor) {
    return graph.weights.emplace_back(WeightDef{free_name(graph, name), tensor}).name;
  };
  std::string x = features.name;
  const auto add = [&](const char* op, const char* made, const Names& others = {},
                       Attributes attributes = {}) {
    NodeDef node = {.op = op,
                    .name = made,
                    .inputs = {x},
                    .outputs = {x = free_name(graph, made)},
                    .attributes = std::move(attributes)};
    node.inputs.insert(node.inputs.end(), others.begin(), others.end());
    graph.nodes.push_back(std::move(node));
  };
  if (dims.size() == 3)
    add("Gather", "head.token", {constant("head.first", Tensor::scalar<int64_t>(0))}, {{"axis", 1}});
  if (dims.size() == 4 && !is_channels_first)
    add("Transpose", "head.channels", {}, {{"perm", Axes{0, 3, 1, 2}}});
  if (dims.size() == 4) add("GlobalAveragePool", "head.means"), add("Flatten", "head.features");
  Names made = {constant("head.weight", initial_weights(features.dtype, {classes, *width}, *width, random)),
                constant("head.bias", initial_weights(features.dtype, {classes}, *width, random))};
  add("Gemm", "logits", made, {{"transB", 1}});
  graph.outputs = {{x, features.dtype, std::vector<Dim>{dims[0], classes}}};
  graph.flatbuffer.reset();
  return made;
}

}  // namespace

Names replace_head(GraphDef& graph, int64_t classes, std::mt19937_64& random, Names& changed) {
  GraphDef first = graph;
  first.outputs.resize(1);
  const std::vector<Layer> layers = find_layers(first);
  const Matrix matrix = layers.empty() ? Matrix() : matrix_of(graph, graph.nodes[layers.back().nodes[0]]);
  if (matrix.weight == nullptr) return append_head(graph, classes, random);
  const int64_t old = matrix.weight->tensor.shape()[matrix.axis], inputs = matrix.weight->tensor.size() / old;
  for (const std::string& name : layers.back().weights) {
    WeightDef& weight = *find_weight(graph, name);
    Shape shape = weight.tensor.shape();
    if (!is_read_once(graph, find_layers(graph), name))
      fail<InputError>("the last layer shares ", quote(name), " with another, so it cannot be replaced");
    const auto size = &weight == matrix.weight ? shape.begin() + static_cast<int64_t>(matrix.axis)
                                               : std::ranges::find(shape, old);
    if (size != shape.end()) *size = classes;
    weight.tensor = initial_weights(weight.tensor.dtype(), shape, inputs, random);
  }
  resize_after(graph, layers.back().nodes[0], old, classes, changed);
  return layers.back().weights;
}

std::vector<Adapter> add_adapters(GraphDef& graph, const LoRA& lora, std::mt19937_64& random) {
  const std::vector<Layer> layers = find_layers(graph);
  std::set<size_t> chosen;
  for (const std::string& pattern : lora.targets) {
    bool has_matched = false;
    std::vector<Layer> products;
    for (const Layer& layer : layers) {
      const NodeDef& node = graph.nodes[layer.nodes[0]];
      const WeightDef* weight = node.op == "Conv" ? nullptr : matrix_of(graph, node).weight;
      // Merging into a tied weight would change its other reader too.
      if (weight == nullptr || !is_read_once(graph, layers, weight->name)) continue;
      products.push_back({layer.nodes, {weight->name}});
      if (is_named(graph, layer, pattern) || matches(pattern, weight->name))
        has_matched = true, chosen.insert(layer.nodes[0]);
    }
    if (!has_matched)
      fail<InputError>("LoRA's target ", quote(pattern),
                       " names no matrix product that has a weight of its own",
                       suggest(pattern, all_names(graph, products)));
  }
  std::vector<Adapter> adapters;
  for (const size_t product : chosen) {
    const auto [weight, axis] = matrix_of(graph, graph.nodes[product]);
    const int64_t rows = weight->tensor.shape()[1 - axis], columns = weight->tensor.shape()[axis];
    const DType dtype = weight->stored_as ? DType::kFloat32 : weight->tensor.dtype();
    const Adapter adapter = {weight->name, free_name(graph, weight->name + ".lora_a"),
                             free_name(graph, weight->name + ".lora_b"), axis == 0,
                             lora.alpha / static_cast<double>(lora.rank)};
    graph.weights.push_back({adapter.down, initial_weights(dtype, {rows, lora.rank}, rows, random)});
    graph.weights.push_back({adapter.up, Tensor::zeros(dtype, {lora.rank, columns})});
    adapt(graph, product, adapters.emplace_back(adapter), dtype);
  }
  return adapters;
}

Tensor merged(const Adapter& adapter, const Tensor& weight, const Tensor& down, const Tensor& up) {
  const Tensor left = convert(down, DType::kFloat64), right = convert(up, DType::kFloat64);
  Tensor sum = convert(weight, DType::kFloat64).clone();
  const std::span<const double> a = left.values<double>(), b = right.values<double>();
  const std::span<double> out = sum.mutable_values<double>();
  const int64_t rows = down.shape()[0], rank = down.shape()[1], columns = up.shape()[1];
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double change = 0;
      for (int64_t k = 0; k < rank; ++k) change += a[i * rank + k] * b[k * columns + j];
      out[adapter.is_turned ? j * rows + i : i * columns + j] += adapter.scale * change;
    }
  }
  return convert(sum, down.dtype());
}

}  // namespace hr::train
