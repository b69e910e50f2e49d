#include "quantise/recipe/recipe.h"

#include <utility>

#include "base/text.h"
#include "quantise/recipe/placement.h"
#include "quantise/stage.h"

namespace hr::quantise {

struct Recipe::Writing {
  const Forms& forms;
  GraphIndex outermost;
  Placement placement;
  LayerWriter::Stored stored;
};

Recipe::Recipe(Calibrated calibrated, const ValueShapes& shapes, Mode mode, const Forms& forms,
               bool shows_progress)
    : graph_(std::move(calibrated.graph)),
      shapes_(shapes),
      mode_(mode),
      layers_(find_layers(graph_)),
      activations_(std::move(calibrated.activations)) {
  Stage stage(shows_progress, "rounding weights", "layers", std::ssize(layers_));
  // Layers with the same input mostly follow each other.
  const Activation* last_input = nullptr;
  Feedback feedback;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    layers_of_node_.emplace(layer.node, i);
    const Activation* input = input_of(layer, forms[i]);
    const bool has_feedback = input != nullptr && input->moments && layer.layout.groups == 1;
    if (has_feedback && std::exchange(last_input, input) != input)
      feedback = feedback_from(*input->moments, forms[i] == Form::kInt8);
    if (forms[i] != Form::kFloat) codes(i, forms[i], has_feedback ? &feedback : nullptr);
    stage.advance();
  }
  // More precise forms do without them.
  for (auto& [value, activation] : activations_) activation.moments.reset();
}

const Activation* Recipe::input_of(const Layer& layer, Form form) const {
  if (layer.is_nested || (form != Form::kInt8 && form != Form::kInt4Weights)) return nullptr;
  const auto found = activations_.find(layer.input());
  return found == activations_.end() ? nullptr : &found->second;
}

const Codes& Recipe::codes(size_t layer, Form form) { return codes(layer, form, /*feedback=*/nullptr); }

const Codes& Recipe::codes(size_t index, Form form, const Feedback* feedback) {
  const Layer& layer = layers_[index];
  // Layers that use the same weights in the same way share their codes.
  const std::string user = layer.is_fittable()
                               ? join(index)
                               : join(layer.node->op, layer.layout.output_axis, static_cast<int>(layer.kind));
  const std::string key = join(name_of(form), " ", user, " ", layer.weights.key());
  if (!codes_.contains(key)) codes_[key] = encode(layer, form, mode_, input_of(layer, form), feedback);
  return codes_.at(key);
}

void Recipe::write_node(const NodeDef& node, NodeList& list, LayerWriter& writer, Writing& writing) {
  NodeDef copy = node;
  const auto [first, end] = layers_of_node_.equal_range(&node);
  for (auto entry = first; entry != end; ++entry) {
    const Layer& layer = layers_[entry->second];
    const Form form = writing.forms[entry->second];
    if (form == Form::kFloat) continue;
    if (layer.kind != LayerKind::kOther) {
      writer.write(layer, form, codes(entry->second, form));
      list.end_in(layer.output());
      return;
    }
    copy.inputs[layer.weight_input] = writer.dequantised_weights(layer, codes(entry->second, form));
  }
  if (const auto placed = writing.placement.find(&node); placed != writing.placement.end()) {
    for (const size_t input : placed->second) copy.inputs[input] = writer.rounded(node.inputs[input]);
  }
  for (auto& [attribute, subgraph] : copy.subgraphs) {
    GraphDef rewritten = *subgraph;
    rewritten.nodes = rewrite(*subgraph, writing);
    subgraph = std::make_shared<GraphDef>(std::move(rewritten));
  }
  list.add(std::move(copy));
}

std::vector<NodeDef> Recipe::rewrite(const GraphDef& graph, Writing& writing) {
  NodeList list(writing.outermost);
  LayerWriter writer = writer_for(list, writing.stored);
  for (const NodeDef& node : graph.nodes) write_node(node, list, writer, writing);
  return list.take();
}

GraphDef Recipe::build(const Forms& forms) {
  GraphDef result = graph_;
  Writing writing = {forms, GraphIndex(result)};
  if (mode_ == Mode::kStatic) writing.placement = place_quantisers(graph_, shapes_, layers_, forms);
  result.nodes = rewrite(graph_, writing);
  remove_unused(result);
  return result;
}

}  // namespace hr::quantise
