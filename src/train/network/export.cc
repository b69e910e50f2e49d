// Writing a trained network as an inference model.
#include <strings.h>

#include <utility>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/file.h"
#include "data/description.h"
#include "engine/output_shapes.h"
#include "formats/onnx.h"
#include "formats/tflite/patch.h"
#include "train/network/network.h"

namespace hr::train {
namespace {

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

// What came from a Constant node goes back into one, so that it is not taken for a weight next time.
GraphDef with_constant_nodes(GraphDef graph) {
  constexpr size_t kLargestConstantBytes = 1 << 20;
  const auto belongs_in_node = [](const WeightDef& weight) {
    return weight.is_inline && weight.tensor.byte_size() < kLargestConstantBytes;
  };
  std::vector<NodeDef> nodes;
  for (const WeightDef& weight : graph.weights) {
    if (belongs_in_node(weight))
      nodes.push_back({.op = "Constant", .outputs = {weight.name}, .attributes = {{"value", weight.tensor}}});
  }
  std::erase_if(graph.weights, belongs_in_node);
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
  return graph;
}

// It patches the source file, so whatever the reader does not understand in it survives.
void export_flatbuffer(const WeightDef& source_bytes, std::vector<WeightDef> changed,
                       const DataDescription& description, const std::filesystem::path& path) {
  const tflite::File source({bytes_in(source_bytes.tensor)});
  std::erase_if(changed, [](const WeightDef& weight) { return !weight.stored_as; });
  AtomicFile file(path);
  file.write(tflite::with_weights(source, changed, data::encode_description(description)));
  file.commit();
}

}  // namespace

std::vector<WeightDef> Network::changed_weights() const {
  NameSet trained = parameter_names_;
  for (const LoraAdapter& adapter : adapters_) trained.insert(adapter.weight);
  const NameSet resized(changed_shapes_.begin(), changed_shapes_.end());
  const NamedTensors current = weights();

  std::vector<WeightDef> changed;
  for (const WeightDef& weight : model_.weights) {
    if (trained.contains(weight.name)) {
      changed.push_back(weight);
      changed.back().tensor = convert(current.at(weight.name), weight.tensor.dtype());
    } else if (original_constants_.contains(weight.name) || resized.contains(weight.name)) {
      changed.push_back(weight);
    }
  }
  return changed;
}

void Network::check_export(const std::filesystem::path& path) const {
  const bool wants_circle = has_extension(path, ".circle");
  if (!wants_circle && !has_extension(path, ".tflite")) return;
  if (!model_.flatbuffer)
    fail<InputError>(
        "only a model that is one TFLite or circle file is exported as such; end the name in .onnx");
  // The file identifier, "CIR0" or "TFL3", starts at byte 4.
  const bool is_circle = model_.flatbuffer->tensor.values<uint8_t>()[4] == 'C';
  if (wants_circle != is_circle) {
    fail<InputError>("the model keeps its format, so end the name in ", is_circle ? ".circle" : ".tflite",
                     " or .onnx");
  }
}

void Network::export_to(const std::filesystem::path& path, const DataDescription& description) const {
  check_export(path);
  if (model_.flatbuffer && !has_extension(path, ".onnx")) {
    export_flatbuffer(*model_.flatbuffer, changed_weights(), description, path);
    return;
  }
  GraphDef graph = model_;
  data::set_description(graph, description);
  for (const WeightDef& weight : changed_weights()) graph.weights[weight_positions_.at(weight.name)] = weight;
  write_onnx(with_constant_nodes(with_output_shapes(std::move(graph))), path, /*external_data=*/false);
}

}  // namespace hr::train
