#include "engine/first_stage.h"

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {

// Whether any size of these inputs was the caller's choice and not the model's.
static bool has_callers_sizes(const GraphDef& graph, std::span<const Datum> inputs) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorSpec& spec = graph.inputs[i];
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (has_open_sizes(spec) || (tensor != nullptr && is_other_batch(graph, spec, tensor->shape())))
      return true;
  }
  return false;
}

StagePointer first_stage_for(Compiler& compiler, std::span<const Datum> inputs,
                             const std::filesystem::path& path) {
  const ModelContext& context = compiler.context();
  try {
    return compiler.stage_for(context.first_entry(), inputs);
  } catch (const ShapeError& error) {
    if (has_callers_sizes(context.graph(), inputs)) fail_on_shapes(context.graph(), inputs, error);
    fail<ModelError>(path.empty() ? "" : quote(path.native()) + ": ", error.what());
  }
}

}  // namespace hr
