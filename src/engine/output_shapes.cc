#include "engine/output_shapes.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"
#include "lower/stage.h"

namespace hr {

static std::map<std::string, Shape> trial_shapes(const GraphDef& graph, int64_t size) {
  std::map<std::string, Shape> shapes;
  for (const TensorSpec& input : graph.inputs) {
    Shape& shape = shapes[input.name];
    for (const Dim& dim : *input.shape) shape.push_back(dim.size.value_or(size));
  }
  return shapes;
}

GraphDef with_output_shapes(GraphDef graph) {
  const lower::Source source(std::move(graph));
  GraphDef result = source.graph();
  const auto has_rank = [](const TensorSpec& spec) { return spec.shape.has_value(); };
  if (std::ranges::all_of(result.outputs, has_rank) || !std::ranges::all_of(result.inputs, has_rank))
    return result;
  const bool is_exact = std::ranges::none_of(result.inputs, has_open_sizes);
  for (const int64_t size : {240, 2, 1}) {
    try {
      const lower::Stage stage = lower::lower_stage(source, lower::first_entry(source),
                                                    placeholders(result, trial_shapes(result, size)));
      for (size_t i = 0; i < result.outputs.size() && !stage.exit; ++i) {
        const Shape& shape = stage.program[stage.program.outputs[i]].type.shape;
        if (result.outputs[i].shape) continue;
        result.outputs[i].shape =
            is_exact ? std::vector<Dim>(shape.begin(), shape.end()) : std::vector<Dim>(shape.size());
      }
      break;
    } catch (const ShapeError& error) {
      if (is_exact) throw ModelError(error.what());
    } catch (const InputError&) {
      if (is_exact) throw;
    }
  }
  return result;
}

}  // namespace hr
