#include "quantise/recipe/channel_groups.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lower/node_context.h"
#include "quantise/recipe/placement.h"

namespace hr::quantise {
namespace {

class GroupFinder {
 public:
  GroupFinder(const GraphDef& graph, const ValueShapes& shapes, const std::vector<Layer>& layers)
      : shapes_(shapes), uses_(graph), constants_(graph) {
    for (const Layer& layer : layers) {
      if (layer.is_fittable() && layer.weights.dtype() == DType::kFloat32) layers_[layer.node] = &layer;
    }
  }

  /// The group of the layer's input. Nothing if it has none, or if that has been found before.
  std::optional<ChannelGroup> group_before(const Layer& layer) {
    if (!layers_.contains(layer.node) || searches_.contains(layer.input())) return std::nullopt;
    group_ = {.axis = layer.channel_axis(shapes_.at(layer.input()))};
    channels_ = layer.layout.channels();
    ++search_;
    is_closed_ = true;
    add(layer.input());
    // It goes on after a fault, so that no other layer starts the same search.
    for (size_t next = 0; next < group_.values.size(); ++next) {
      const std::string value = group_.values[next];
      if (!follow(value)) is_closed_ = false;
    }
    group_.can_be_lowered = is_closed_ && can_be_lowered();
    return is_closed_ ? std::optional(std::move(group_)) : std::nullopt;
  }

 private:
  void add(const std::string& value) {
    const auto [entry, is_new] = searches_.try_emplace(value, search_);
    if (is_new) group_.values.push_back(value);
    // An earlier search has looked at it along another axis.
    is_closed_ &= entry->second == search_;
  }

  bool can_be_lowered() const {
    const auto is_plain = [&](const std::string& value) {
      return is_op(*uses_.producer(value), {"Conv", "Relu", "MaxPool"});
    };
    const auto reads_no_padding = [](const Layer* layer) {
      const Axes pads = lower::NodeView(*layer->node, /*opset=*/0).integers("pads", Axes());
      return layer->kind == LayerKind::kConvolution && layer->layout.taps == 1 &&
             std::ranges::count(pads, 0) == std::ssize(pads);
    };
    if (!std::ranges::all_of(group_.values, is_plain) ||
        !std::ranges::all_of(group_.readers, reads_no_padding))
      return false;
    const NodeDef* activation = uses_.only_reader(group_.writers[0]->output());
    return activation != nullptr && is_op(*activation, {"Relu"});
  }

  bool has_channels(const std::string& value) const {
    const auto shape = shapes_.find(value);
    return shape != shapes_.end() && std::ssize(shape->second) > group_.axis &&
           shape->second[group_.axis] == channels_;
  }

  // Whether all that makes and reads the value can take a factor.
  bool follow(const std::string& value) {
    if (!has_channels(value)) return false;
    bool is_closed = follow_producer(value) && !uses_.is_result(value);
    for (const NodeDef* reader : uses_.readers(value)) is_closed &= follow_reader(value, *reader);
    return is_closed;
  }

  bool follow_producer(const std::string& value) {
    const NodeDef* node = uses_.producer(value);
    if (node == nullptr) return false;
    if (const auto layer = layers_.find(node); layer != layers_.end()) {
      group_.writers.push_back(layer->second);
      return layer->second->channel_axis(shapes_.at(value)) == group_.axis;
    }
    const Names carried = carried_inputs(*node);
    for (const std::string& input : carried) add(input);
    if (carried.size() == 1 && is_op(*node, {"Add"})) group_.biases.push_back(node);
    if (!carried.empty() && is_op(*node, {"Clip"})) group_.ceilings[value] = *clip_bound(*node, 2, INFINITY);
    return !carried.empty();
  }

  bool follow_reader(const std::string& value, const NodeDef& node) {
    if (is_op(node, {"Shape"})) return true;
    if (const auto layer = layers_.find(&node); layer != layers_.end()) {
      group_.readers.push_back(layer->second);
      return layer->second->channel_axis(shapes_.at(value)) == group_.axis;
    }
    if (std::ranges::count(carried_inputs(node), value) == 0) return false;
    add(node.outputs[0]);
    return true;
  }

  std::optional<float> clip_bound(const NodeDef& clip, size_t input, float absent) const {
    if (!has_input(clip, input)) return absent;
    const std::optional<Floats> bound = constants_.find_along(clip.inputs[input], {1}, 0);
    return bound ? std::optional((*bound)[0]) : std::nullopt;
  }

  // The inputs whose factors become those of the result. None if the node does not commute with factors.
  Names carried_inputs(const NodeDef& node) const {
    if (node.inputs.empty() || !has_channels(node.outputs[0])) return {};
    const std::string& first = node.inputs[0];
    if (is_op(node, {"Relu", "LeakyRelu", "PRelu", "Dropout"})) return {first};
    if (is_op(node, {"Clip"}))
      return clip_bound(node, 1, -INFINITY) == 0 && clip_bound(node, 2, INFINITY) > 0 ? Names{first}
                                                                                      : Names();
    if (is_op(node, {"Add", "Mul"})) return carried_operands(node);
    if (group_.axis != 1 || !has_channels(first)) return {};
    const bool is_pool = is_op(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"});
    if (is_pool || (is_op(node, {"Resize"}) && only_selects(node))) return {first};
    const auto is_one_row = [&](const std::string& value) {
      return product(shapes_.at(value)) == shapes_.at(value)[0] * channels_;
    };
    const bool is_reshape = is_op(node, {"Flatten", "Reshape", "Squeeze"});
    return is_reshape && is_one_row(first) && is_one_row(node.outputs[0]) ? Names{first} : Names();
  }

  Names carried_operands(const NodeDef& node) const {
    const Shape& shape = shapes_.at(node.outputs[0]);
    Names whole;
    Names others;
    for (const std::string& input : node.inputs)
      (shapes_.at(input) == shape && !constants_.contains(input) ? whole : others).push_back(input);
    if (node.op == "Mul") return whole.size() == 1 ? whole : Names();
    const bool adds_bias = whole.size() == 1 && constants_.find_along(others[0], shape, group_.axis);
    return whole.size() == 2 || adds_bias ? whole : Names();
  }

  const ValueShapes& shapes_;
  const Uses uses_;
  const Constants constants_;
  std::map<const NodeDef*, const Layer*> layers_;
  /// For each value that has been reached: the number of that search.
  std::map<std::string, int> searches_;
  int search_ = 0;
  ChannelGroup group_;
  bool is_closed_ = true;
  int64_t channels_ = 0;
};

Floats transformed(Floats values, const Smoothing& smoothing) {
  for (size_t i = 0; i < smoothing.factors.size(); ++i) values[i] *= smoothing.factors[i];
  for (size_t i = 0; i < smoothing.terms.size(); ++i) values[i] += smoothing.terms[i];
  return values;
}

// How a layer's input and its result are smoothed.
struct Sides {
  Smoothing input;
  Smoothing result;
};

// Empty if the layer needs none.
Floats bias_between(const Layer& layer, const Sides& sides) {
  if (layer.bias.empty() && sides.input.terms.empty() && sides.result.terms.empty()) return {};
  const WeightLayout& layout = layer.layout;
  Floats bias = layer.bias;
  bias.resize(layout.outputs);
  if (!sides.input.terms.empty()) {
    const Floats weights = layer.weights.values();
    for (int64_t output = 0; output < layout.outputs; ++output) {
      for (int64_t place = 0; place < layout.depth; ++place) {
        const int64_t channel = layout.first_channel(output) + place;
        bias[output] -= weights[layout.index(output, place, 0)] * sides.input.terms[channel] /
                        sides.input.factors[channel];
      }
    }
  }
  return transformed(std::move(bias), sides.result);
}

}  // namespace

std::vector<ChannelGroup> find_channel_groups(const GraphDef& graph, const ValueShapes& shapes,
                                              const std::vector<Layer>& layers) {
  GroupFinder finder(graph, shapes, layers);
  std::vector<ChannelGroup> groups;
  for (const Layer& layer : layers) {
    if (std::optional<ChannelGroup> group = finder.group_before(layer)) groups.push_back(std::move(*group));
  }
  return groups;
}

GraphDef with_scaled_channels(const GraphDef& graph, const ValueShapes& shapes,
                              const std::vector<ChannelGroup>& groups,
                              const std::vector<Smoothing>& smoothings) {
  const Constants constants(graph);
  GraphDef result = graph;
  GraphIndex index(result);
  const auto replace_input = [&](const NodeDef* node, size_t input, Tensor tensor) {
    const std::string name =
        has_input(*node, input) ? node->inputs[input] + ".scaled" : node->outputs[0] + ".bias";
    Names& inputs = result.nodes[node - graph.nodes.data()].inputs;
    inputs.resize(std::max(inputs.size(), input + 1));
    inputs[input] = index.add_tensor(name, std::move(tensor));
  };

  std::map<const Layer*, Sides> changed_layers;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (smoothings[i].factors.empty()) continue;
    for (const Layer* layer : groups[i].writers) changed_layers[layer].result = smoothings[i];
    for (const Layer* layer : groups[i].readers) changed_layers[layer].input = smoothings[i];
    for (const NodeDef* add : groups[i].biases) {
      const size_t input = constants.contains(add->inputs[0]) ? 0 : 1;
      const Shape& shape = shapes.at(add->outputs[0]);
      Shape along_axis(shape.size() - groups[i].axis, 1);
      along_axis[0] = shape[groups[i].axis];
      const Floats bias = *constants.find_along(add->inputs[input], shape, groups[i].axis);
      replace_input(add, input, Tensor::of(transformed(bias, smoothings[i]), along_axis));
    }
  }
  for (const auto& [layer, sides] : changed_layers) {
    Floats inverses;
    for (const float factor : sides.input.factors) inverses.push_back(1 / factor);
    replace_input(layer->node, 1, scaled_weights(*layer, inverses, sides.result.factors));
    if (const Floats bias = bias_between(*layer, sides); !bias.empty())
      replace_input(layer->node, 2, Tensor::of(bias));
  }
  remove_unused(result);
  return result;
}

}  // namespace hr::quantise
