#include "quantise/measure/outputs.h"

#include <algorithm>
#include <ranges>

#include "lower/node_context.h"

namespace hr::quantise {
namespace {

// The node that makes the value, apart from changes of shape, means, and constant factors and terms.
const NodeDef* real_producer(const GraphDef& graph, std::string value) {
  const Uses uses(graph);
  const Constants constants(graph);
  while (const NodeDef* node = uses.producer(value)) {
    const bool is_arithmetic = is_op(*node, {"Add", "Sub", "Mul", "Div"});
    if (is_arithmetic && constants.contains(node->inputs[0])) {
      value = node->inputs[1];
    } else if (is_arithmetic ? constants.contains(node->inputs[1])
                             : is_op(*node, {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze",
                                             "Slice", "Dropout", "GlobalAveragePool", "ReduceMean"})) {
      value = node->inputs[0];
    } else {
      return node;
    }
  }
  return nullptr;
}

// The last one that has more than one place.
int64_t last_wide_axis(const Shape& shape) {
  int64_t axis = std::max<int64_t>(std::ssize(shape) - 1, 1);
  while (axis > 1 && shape[axis] == 1) --axis;
  return axis;
}

float threshold_after(const NodeDef* producer) {
  return producer != nullptr && is_op(*producer, {"Sigmoid"}) ? 0.5 : 0;
}

}  // namespace

Names compared_values(const GraphDef& graph, const std::vector<Layer>& layers) {
  NameSet before_layer;
  NameSet after_layer;
  for (const Layer& layer : layers) {
    before_layer.insert(layer.input());
    after_layer.insert(layer.output());
  }
  const auto is_in = [](const NameSet& set) {
    return [&set](const std::string& value) { return set.contains(value); };
  };
  for (const NodeDef& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs, is_in(before_layer)))
      before_layer.insert(node.inputs.begin(), node.inputs.end());
  }

  Names values;
  NameSet chosen;
  for (const NodeDef& node : graph.nodes) {
    const Names reads = reads_of(node);
    const bool follows_layer = std::ranges::any_of(reads, is_in(after_layer));
    const bool chooses = follows_layer && is_op(node, {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression",
                                                       "NonZero", "Compress", "Unique"});
    const bool is_closing = std::ranges::none_of(node.outputs, is_in(before_layer));
    if (std::ranges::any_of(reads, is_in(chosen)) || (chooses && is_closing)) {
      chosen.insert(node.outputs.begin(), node.outputs.end());
      std::ranges::copy_if(reads, std::back_inserter(values), is_in(after_layer));
    } else if (follows_layer && !is_op(node, {"Shape", "Size"})) {
      after_layer.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  Names outputs;
  for (const TensorSpec& output : graph.outputs) {
    if (!output.is_sequence && !output.is_optional && !chosen.contains(output.name))
      outputs.push_back(output.name);
  }
  outputs.insert(outputs.end(), values.begin(), values.end());
  return outputs;
}

std::optional<Scoring> scoring_of(const GraphDef& graph, const std::string& value, const Shape& shape) {
  const NodeDef* producer = real_producer(graph, value);
  if (producer == nullptr || shape.empty()) return std::nullopt;
  const int64_t rank = std::ssize(shape);
  const Scoring scoring = {last_wide_axis(shape), threshold_after(producer)};
  const bool is_single = product(shape, 1, rank) == 1;
  if (is_op(*producer, {"Sigmoid"})) return is_single ? std::optional(scoring) : std::nullopt;
  if (is_single) return std::nullopt;
  if (is_op(*producer, {"Softmax", "LogSoftmax"})) {
    const bool is_along_channels =
        rank > 2 && lower::NodeView(*producer, 0).integer("axis", -1) == 1 && opset_of(graph) >= 13;
    return is_along_channels ? Scoring{1} : scoring;
  }
  // A convolution that leaves an image may as well give colours.
  const bool gives_scores =
      is_op(*producer, {"Gemm", "MatMul"}) || (is_op(*producer, {"Conv"}) && scoring.axis == 1);
  return gives_scores ? std::optional(scoring) : std::nullopt;
}

std::optional<Scoring> scoring_for_labels(const GraphDef& graph, const std::string& value, const Shape& shape,
                                          int64_t labels) {
  const int64_t rank = std::ssize(shape);
  const NodeDef* producer = real_producer(graph, value);
  if (product(shape) == labels) return Scoring{rank, threshold_after(producer)};
  const bool is_image = rank > 3 || (producer != nullptr && is_op(*producer, {"Conv"}));
  for (const int64_t axis : is_image ? Axes{1, rank - 1} : Axes{rank - 1, 1}) {
    if (axis >= 1 && axis < rank && product(shape) == labels * shape[axis]) return Scoring{axis};
  }
  return std::nullopt;
}

int64_t target_columns_of(const GraphDef& graph, const std::string& value, const Shape& shape) {
  constexpr int64_t kMostTargets = 8;
  const NodeDef* producer = real_producer(graph, value);
  const bool is_linear = producer != nullptr && is_op(*producer, {"Gemm", "MatMul"});
  return is_linear && shape.size() == 2 && shape[1] <= kMostTargets ? shape[1] : 0;
}

}  // namespace hr::quantise
