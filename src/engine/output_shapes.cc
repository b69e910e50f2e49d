#include "engine/output_shapes.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "engine/inputs.h"
#include "lower/driver/stage.h"

namespace hr {
namespace {

/// The model, lowered at one choice of its open sizes.
struct Trial {
  /// By the name of the axis.
  std::map<std::string, int64_t> sizes;
  /// Empty if the sizes do not fit, or if one program does not cover the model.
  std::vector<ir::Type> outputs;
};

// Each name of an open axis gets a size: `first`, then `first + step`, and so on.
Trial try_sizes(const lower::Source& source, int64_t first, int64_t step) {
  const GraphDef& graph = source.graph();
  Trial trial;
  std::map<std::string, Shape> shapes;
  for (const TensorSpec& input : graph.inputs) {
    Shape& shape = shapes[input.name];
    for (const Dim& dim : *input.shape) {
      if (!dim.size) trial.sizes.try_emplace(dim.name, first + step * std::ssize(trial.sizes));
      shape.push_back(dim.size ? *dim.size : trial.sizes.at(dim.name));
    }
  }
  // An error is the model's own only if no size was made up.
  try {
    const lower::Stage stage =
        lower::lower_stage(source, lower::first_entry(source), placeholders(graph, shapes));
    const ir::Program& program = stage.program;
    if (stage.exit.next || program.outputs.size() != source.blocks()[0].outputs.size()) return trial;
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      trial.outputs.push_back(program[program.outputs[i]].type);
  } catch (const ShapeError& error) {
    if (trial.sizes.empty()) throw ModelError(error.what());
  } catch (const InputError&) {
    if (trial.sizes.empty()) throw;
  }
  return trial;
}

std::vector<Trial> successful_trials(const lower::Source& source) {
  std::vector<Trial> trials;
  const auto attempt = [&](int64_t first, int64_t step) {
    Trial trial = try_sizes(source, first, step);
    if (!trial.outputs.empty()) trials.push_back(std::move(trial));
  };
  attempt(/*first=*/1, /*step=*/2);
  if (std::ranges::any_of(source.graph().inputs, has_open_sizes)) {
    attempt(/*first=*/12, /*step=*/12);
    attempt(/*first=*/960, /*step=*/96);
  }
  // Axes with different names may still have to be equal.
  for (const int64_t size : {240, 2}) {
    if (trials.empty()) attempt(size, /*step=*/0);
  }
  return trials;
}

Dim infer_dim(const std::vector<Trial>& trials, size_t output, size_t axis) {
  const auto size_in = [&](const Trial& trial) { return trial.outputs[output].shape[axis]; };
  const int64_t first = size_in(trials[0]);
  if (trials[0].sizes.empty()) return first;
  // One trial cannot tell a constant from a size that follows an input's.
  if (trials.size() == 1) return {};
  for (const auto& named_size : trials[0].sizes) {
    const std::string& name = named_size.first;
    const auto follows_name = [&](const Trial& trial) { return size_in(trial) == trial.sizes.at(name); };
    if (std::ranges::all_of(trials, follows_name)) return name;
  }
  const bool is_constant =
      std::ranges::all_of(trials, [&](const Trial& trial) { return size_in(trial) == first; });
  return is_constant ? Dim(first) : Dim();
}

// Nothing if its rank differs between the trials.
std::optional<std::vector<Dim>> infer_shape(const std::vector<Trial>& trials, size_t output) {
  const size_t rank = trials[0].outputs[output].shape.size();
  const auto has_other_rank = [&](const Trial& trial) { return trial.outputs[output].shape.size() != rank; };
  if (std::ranges::any_of(trials, has_other_rank)) return std::nullopt;
  std::vector<Dim> shape;
  for (size_t axis = 0; axis < rank; ++axis) shape.push_back(infer_dim(trials, output, axis));
  return shape;
}

}  // namespace

bool lacks_output_shapes(const GraphDef& graph) {
  const auto lacks_rank = [](const TensorSpec& spec) { return !spec.shape && !spec.key_dtype; };
  return !graph.untyped.empty() || std::ranges::any_of(graph.outputs, lacks_rank);
}

GraphDef with_output_shapes(GraphDef graph) {
  const lower::Source source(std::move(graph));
  GraphDef result = source.graph();
  const auto is_ranked_tensor = [](const TensorSpec& spec) {
    return spec.shape && !spec.is_sequence && !spec.key_dtype;
  };
  if (!lacks_output_shapes(result) || !std::ranges::all_of(result.inputs, is_ranked_tensor)) return result;

  const std::vector<Trial> trials = successful_trials(source);
  if (trials.empty()) return result;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    TensorSpec& output = result.outputs[i];
    const bool was_untyped = result.untyped.erase(output.name) > 0;
    if (was_untyped) output.dtype = type_for_caller(trials[0].outputs[i].dtype);
    if (!output.shape) output.shape = infer_shape(trials, i);
  }
  return result;
}

}  // namespace hr
