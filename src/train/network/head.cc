#include "train/network/head.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "engine/output_shapes.h"
#include "train/network/layers.h"
#include "train/network/linear_weights.h"

namespace hr::train {
namespace {

struct ClassCounts {
  int64_t before;
  int64_t after;
};

// Returns the stored shape that it has changed, or null if the shape is computed.
const WeightDef* resize_reshape(const GraphIndex& index, const NodeDef& reshape, ClassCounts classes) {
  const NodeDef* producer = index.find_producer(reshape.inputs[1]);
  const bool is_cast = producer != nullptr && producer->op == "Cast";
  WeightDef* stored = index.find_weight(is_cast ? producer->inputs[0] : reshape.inputs[1]);
  if (stored == nullptr) return nullptr;

  Tensor shape = convert(stored->tensor, DType::kInt64).clone();
  const std::span<int64_t> sizes = shape.mutable_values<int64_t>();
  const auto last_match = std::find(sizes.rbegin(), sizes.rend(), classes.before);
  if (last_match != sizes.rend()) *last_match = classes.after;
  stored->tensor = convert(shape, stored->tensor.dtype());
  return stored;
}

void resize_declared_shape(std::vector<Dim>& dims, bool is_channels_first, ClassCounts classes) {
  const Dim before(classes.before);
  if (is_channels_first && dims.size() > 1 && dims[1] == before) {
    dims[1] = classes.after;
    return;
  }
  const auto last_match = std::find(dims.rbegin(), dims.rend(), before);
  if (last_match != dims.rend()) *last_match = classes.after;
}

// Reshapes after the head, and the outputs' declared shapes, name the old number of classes. Returns the
// names of the stored shapes that have changed.
Names resize_after_head(const GraphIndex& index, size_t head_position, ClassCounts classes) {
  GraphDef& graph = index.graph();
  const NodeDef& head = graph.nodes[head_position];
  NameSet downstream = {head.outputs[0]};
  const auto is_downstream = [&](const std::string& name) { return downstream.contains(name); };

  Names changed;
  for (const NodeDef& node : std::span(graph.nodes).subspan(head_position + 1)) {
    if (std::ranges::none_of(node.inputs, is_downstream)) continue;
    downstream.insert(node.outputs.begin(), node.outputs.end());
    if (node.op != "Reshape") continue;
    if (const WeightDef* shape = resize_reshape(index, node, classes)) changed.push_back(shape->name);
  }

  const bool is_channels_first = head.op == "Conv" && !graph.flatbuffer;
  for (TensorSpec& output : graph.outputs) {
    if (is_downstream(output.name) && output.shape)
      resize_declared_shape(*output.shape, is_channels_first, classes);
  }
  return changed;
}

// The head reads plain features [batch, width], an encoder's first token, or an image's channel means.
NewHead append_head(GraphIndex& index, int64_t classes, std::mt19937_64& random) {
  GraphDef& graph = index.graph();
  const TensorSpec features = with_output_shapes(graph).outputs[0];
  const std::vector<Dim> dims = features.shape.value_or(std::vector<Dim>());
  const bool is_sequence = dims.size() == 3;
  const bool is_image = dims.size() == 4;
  const bool is_channels_first = is_image && !graph.flatbuffer;
  std::optional<int64_t> width;
  if (dims.size() == 2 || is_sequence || is_image)
    width = is_channels_first ? dims[1].size : dims.back().size;
  if (!width || !is_float(features.dtype)) {
    fail<InputError>("a new head needs features of a known size, but output ", quote(features.name), " is ",
                     describe(features));
  }

  std::string current = features.name;
  const auto apply = [&](const char* op, const char* name, const Names& other_inputs = {},
                         Attributes attributes = {}) {
    Names inputs = {current};
    inputs.insert(inputs.end(), other_inputs.begin(), other_inputs.end());
    current = index.unique_name(name);
    index.add_node({.op = op,
                    .name = name,
                    .inputs = std::move(inputs),
                    .outputs = {current},
                    .attributes = std::move(attributes)});
  };
  if (is_sequence) {
    const std::string first = index.add_tensor("head.first", Tensor::scalar<int64_t>(0));
    apply("Gather", "head.token", {first}, {{"axis", 1}});
  }
  if (is_image) {
    if (!is_channels_first) apply("Transpose", "head.channels", {}, {{"perm", Axes{0, 3, 1, 2}}});
    apply("GlobalAveragePool", "head.means");
    apply("Flatten", "head.features");
  }

  const Tensor matrix = initial_weights(features.dtype, {classes, *width}, *width, random);
  const Tensor bias = initial_weights(features.dtype, {classes}, *width, random);
  NewHead head;
  head.weights = {index.add_tensor("head.weight", matrix), index.add_tensor("head.bias", bias)};
  apply("Gemm", "logits", head.weights, {{"transB", 1}});
  graph.outputs = {{current, features.dtype, std::vector<Dim>{dims[0], classes}}};
  // An export cannot patch new operators into a TFLite file.
  graph.flatbuffer.reset();
  return head;
}

std::optional<Layer> last_layer_of_first_output(GraphDef graph) {
  graph.outputs.resize(1);
  const std::vector<Layer> layers = find_layers(graph);
  if (layers.empty()) return std::nullopt;
  return layers.back();
}

}  // namespace

NewHead replace_head(GraphDef& graph, int64_t classes, std::mt19937_64& random) {
  GraphIndex index(graph);
  const std::optional<Layer> last = last_layer_of_first_output(graph);
  const LinearWeight matrix = last ? linear_weight_of(index, graph.nodes[last->nodes[0]]) : LinearWeight();
  if (matrix.weight == nullptr) return append_head(index, classes, random);

  const int64_t old_classes = matrix.weight->tensor.shape()[matrix.output_axis];
  const int64_t fan_in = matrix.weight->tensor.size() / old_classes;
  const NameSet tied = tied_weights(find_layers(graph));
  for (const std::string& name : last->weights) {
    if (tied.contains(name))
      fail<InputError>("the last layer shares ", quote(name), " with another, so it cannot be replaced");
    WeightDef& weight = *index.find_weight(name);
    Shape shape = weight.tensor.shape();
    if (&weight == matrix.weight) {
      shape[matrix.output_axis] = classes;
    } else if (const auto size = std::ranges::find(shape, old_classes); size != shape.end()) {
      *size = classes;
    }
    weight.tensor = initial_weights(weight.tensor.dtype(), shape, fan_in, random);
  }

  NewHead head;
  head.weights = last->weights;
  head.changed_shapes = resize_after_head(index, last->nodes[0], {old_classes, classes});
  return head;
}

}  // namespace hr::train
