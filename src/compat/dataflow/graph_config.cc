#include "compat/dataflow/graph_config.h"

#include "compat/common/config_file.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

OptionSet with_build_options(OptionSet options, const JsonObject& file) {
  // The Graph Engine's manual has the first spelling, and its code the second.
  for (const char* key : {"build_option", "build_options"}) {
    const Json* given = file.find(key);
    if (given == nullptr) continue;
    if (!given->is_object()) fail<InputError>(quote(key), " must be an object");
    OptionMap map;
    for (const auto& item : given->items())
      map[item.key()] = item.value().is_string() ? item.value().get<std::string>() : to_text(item.value());
    options = options.with(map, OptionSet::kGraph);
  }
  return options;
}

GraphConfig::Input read_input_description(const JsonObject& entry) {
  GraphConfig::Input input;
  if (const auto name = entry.text("data_type")) input.dtype = dtype_from_name(*name);
  input.has_shape = entry.find("shape") != nullptr;
  const ge::Shape shape(integers_at(entry, "shape"));
  input.shape = spec_of(ge::TensorDesc(shape)).shape;
  return input;
}

std::vector<GraphConfig::Input> read_input_descriptions(const JsonObject& file, const Snapshot& graph) {
  const size_t count = list_at(file, "inputs_tensor_desc").size();
  if (count == 0) return {};
  if (graph.flow) {
    warn_once("\"inputs_tensor_desc\" has no effect on a FlowGraphPp; put it in a GraphPp's compile config");
    return {};
  }
  if (count != graph.input_count())
    fail<InputError>("\"inputs_tensor_desc\" describes ", count_of(count, "input"), ", but the graph has ",
                     graph.input_count());
  std::vector<GraphConfig::Input> inputs;
  kCompileConfig.for_each_in(
      file, "inputs_tensor_desc", {"data_type", "shape", "format"},
      [&](const JsonObject& entry) { inputs.push_back(read_input_description(entry)); });
  return inputs;
}

}  // namespace

GraphConfig read_graph_config(const ProcessPointState& point, const OptionSet& inherited) {
  GraphConfig config = {inherited};
  if (point.config.empty()) return config;
  const ConfigFormat::Keys keys = {"build_options", "build_option", "inputs_tensor_desc"};
  kCompileConfig.read(point.config, keys, [&](const JsonObject& file) {
    config.options = with_build_options(inherited, file);
    config.inputs = read_input_descriptions(file, *point.graph);
  });
  return config;
}

void GraphConfig::apply_to(DeclaredInputs& declared) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].has_shape) declared.specs[i].shape = inputs[i].shape;
    if (inputs[i].dtype) {
      declared.specs[i].dtype = *inputs[i].dtype;
      declared.is_described[i] = true;
    }
  }
}

}  // namespace hr::compat
