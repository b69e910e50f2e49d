#include "engine/output_shapes.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"
#include "lower/driver/stage.h"

namespace hr {
namespace {

struct Trial {
  std::map<std::string, int64_t> sizes;
  std::vector<ir::Type> outputs;
};

// Open axes get the sizes `first`, `first + step` and so on, by name. No outputs if those do not fit.
Trial try_sizes(const lower::Source& source, int64_t first, int64_t step) {
  const GraphDef& graph = source.graph();
  Trial trial;
  std::map<std::string, Shape> shapes;
  for (const TensorSpec& input : graph.inputs) {
    Shape& shape = shapes[input.name];
    for (const Dim& dim : *input.shape) {
      shape.push_back(
          dim.size ? *dim.size
                   : trial.sizes.try_emplace(dim.name, first + step * std::ssize(trial.sizes)).first->second);
    }
  }
  try {
    const lower::Stage stage =
        lower::lower_stage(source, lower::first_entry(source), placeholders(graph, shapes));
    for (size_t i = 0; i < graph.outputs.size() &&
                       stage.program.outputs.size() == source.blocks()[0].outputs.size() && !stage.exit.next;
         ++i)
      trial.outputs.push_back(stage.program[stage.program.outputs[i]].type);
  } catch (const ShapeError& error) {
    if (trial.sizes.empty()) throw ModelError(error.what());
  } catch (const InputError&) {
    if (trial.sizes.empty()) throw;
  }
  return trial;
}

Dim infer_dim(const std::vector<Trial>& trials, size_t output, size_t axis) {
  const int64_t first = trials[0].outputs[output].shape[axis];
  if (trials[0].sizes.empty()) return first;
  const auto always = [&](auto expected) {
    return trials.size() > 1 && std::ranges::all_of(trials, [&](const Trial& trial) {
             return trial.outputs[output].shape[axis] == expected(trial);
           });
  };
  for (const auto& named : trials[0].sizes) {
    if (always([&](const Trial& trial) { return trial.sizes.at(named.first); })) return named.first;
  }
  return always([&](const Trial&) { return first; }) ? Dim(first) : Dim();
}

}  // namespace

GraphDef with_output_shapes(GraphDef graph) {
  const lower::Source source(std::move(graph));
  GraphDef result = source.graph();
  const auto has_rank = [](const TensorSpec& spec) { return spec.shape.has_value(); };
  const auto is_ranked_tensor = [](const TensorSpec& spec) { return spec.shape && !spec.is_sequence; };
  if (std::ranges::all_of(result.outputs, has_rank) || !std::ranges::all_of(result.inputs, is_ranked_tensor))
    return result;
  std::vector<Trial> trials;
  const auto attempt = [&](int64_t first, int64_t step) {
    if (Trial trial = try_sizes(source, first, step); !trial.outputs.empty())
      trials.push_back(std::move(trial));
  };
  attempt(1, 2);
  if (std::ranges::any_of(result.inputs, has_open_sizes)) attempt(12, 12), attempt(960, 96);
  // Axes with different names may still have to be equal.
  for (const int64_t size : {240, 2}) {
    if (trials.empty()) attempt(size, 0);
  }
  for (size_t i = 0; i < result.outputs.size() && !trials.empty(); ++i) {
    if (result.untyped.erase(result.outputs[i].name) > 0)
      result.outputs[i].dtype = trials[0].outputs[i].dtype;
    const size_t rank = trials[0].outputs[i].shape.size();
    const auto has_other_rank = [&](const Trial& trial) { return trial.outputs[i].shape.size() != rank; };
    if (result.outputs[i].shape || std::ranges::any_of(trials, has_other_rank)) continue;
    std::vector<Dim>& shape = result.outputs[i].shape.emplace();
    for (size_t axis = 0; axis < rank; ++axis) shape.push_back(infer_dim(trials, i, axis));
  }
  return result;
}

}  // namespace hr
