#include <strings.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "engine/output_shapes.h"
#include "formats/onnx.h"
#include "formats/tflite/patch.h"
#include "train/network.h"

namespace hr::train {

// What came from a Constant node goes back into one, so that it is not taken for a weight next time.
static GraphDef with_constant_nodes(GraphDef graph) {
  const auto goes_back = [](const WeightDef& weight) {
    return weight.is_inline && weight.tensor.byte_size() < 1 << 20;
  };
  std::vector<NodeDef> nodes;
  for (const WeightDef& weight : graph.weights) {
    if (goes_back(weight))
      nodes.push_back({.op = "Constant", .outputs = {weight.name}, .attributes = {{"value", weight.tensor}}});
  }
  std::erase_if(graph.weights, goes_back);
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
  return graph;
}

std::vector<WeightDef> Network::changed_weights() const {
  const NamedTensors current = weights();
  std::vector<WeightDef> changed;
  for (WeightDef weight : model_.weights) {
    const bool is_trained = std::ranges::count(parameters_, weight.name, &Parameter::name) +
                                std::ranges::count(adapters_, weight.name, &Adapter::weight) >
                            0;
    if (is_trained) weight.tensor = convert(current.at(weight.name), weight.tensor.dtype());
    if (is_trained || original_constants_.contains(weight.name) ||
        std::ranges::count(resized_, weight.name) > 0)
      changed.push_back(std::move(weight));
  }
  return changed;
}

bool Network::exports_as_onnx(const std::filesystem::path& path) const {
  const auto ends_in = [&](const char* extension) {
    return strcasecmp(path.extension().c_str(), extension) == 0;
  };
  if (ends_in(".onnx") || (!model_.flatbuffer && !ends_in(".tflite") && !ends_in(".circle"))) return true;
  if (!model_.flatbuffer)
    fail<InputError>(
        "only a model that is one TFLite or circle file is exported as such; end the name in .onnx");
  const bool is_circle = model_.flatbuffer->tensor.values<uint8_t>()[4] == 'C';
  if (ends_in(is_circle ? ".tflite" : ".circle"))
    fail<InputError>("the model keeps its format, so end the name in ", is_circle ? ".circle" : ".tflite",
                     " or .onnx");
  return false;
}

void Network::export_to(const std::filesystem::path& path) const {
  std::vector<WeightDef> changed = changed_weights();
  if (exports_as_onnx(path)) {
    GraphDef graph = model_;
    for (const WeightDef& weight : changed) *find_weight(graph, weight.name) = weight;
    return write_onnx(with_constant_nodes(with_output_shapes(std::move(graph))), path, false);
  }
  const tflite::File source({bytes_in(model_.flatbuffer->tensor)});
  std::erase_if(changed, [](const WeightDef& weight) { return !weight.stored_as; });
  AtomicFile file(path);
  file.write(tflite::with_weights(source, changed));
  file.commit();
}

}  // namespace hr::train
