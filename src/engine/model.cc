// The public Model, as thin adapters over an Engine.
#include "headrace/model.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "engine/engine.h"
#include "engine/open_model.h"
#include "engine/output_shapes.h"
#include "formats/model_file.h"
#include "graph/graph_builder.h"
#include "profile/session.h"

namespace hr {

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  GraphDef graph = read_model(path, options.signature);
  try {
    const auto has_rank = [](const TensorSpec& spec) { return spec.shape.has_value(); };
    if (!graph.untyped.empty() || !std::ranges::all_of(graph.outputs, has_rank))
      graph = with_output_shapes(std::move(graph));
    return std::make_shared<Engine>(std::move(graph), options, path);
  } catch (const ModelError&) {
    rethrow_at(quote(path.native()));
  }
}

Model open_model(GraphDef graph, const ModelOptions& options, cache::Location location) {
  return std::make_shared<Engine>(std::move(graph), options, "", std::move(location))->model();
}

Model::Model(const std::filesystem::path& path, const ModelOptions& options)
    : engine_(open_engine(path, options)) {}

Model::Model(const Graph& graph, const ModelOptions& options) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  if (!options.signature.empty()) fail<InputError>("a Graph has no signatures; choose one in Graph::load");
  engine_ = std::make_shared<Engine>(with_output_shapes(graph.builder_->graph()), options);
}

const std::vector<TensorSpec>& Model::inputs() const { return engine_->graph().inputs; }

const std::vector<TensorSpec>& Model::outputs() const { return engine_->graph().outputs; }

const NamedVariables& Model::variables() const { return engine_->variables(); }

ModelStats Model::stats() const { return engine_->stats(); }

ModelSummary Model::compile(const NamedShapes& shapes) const {
  return engine_->summarise(*engine_->compile(shapes));
}

void Model::load(const LoadOptions& options) const { engine_->load(options); }

void Model::unload() const { engine_->unload(); }

bool Model::is_frozen(size_t input) const {
  return input < inputs().size() && engine_->loaded()->bindings.frozen(input) != nullptr;
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  return engine_->run_tensors({.inputs = std::span(inputs)});
}

std::vector<Tensor> Model::run(const NamedTensors& inputs) const {
  const NamedData data(inputs.begin(), inputs.end());
  return engine_->run_tensors({.inputs = std::cref(data)});
}

void Model::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  engine_->run({.inputs = inputs, .buffers = outputs});
}

static std::vector<Datum> run_and_list_outputs(Engine& engine, RunInputs inputs, std::span<Tensor> buffers) {
  std::vector<Datum> outputs = engine.run({.inputs = std::move(inputs), .buffers = buffers_if_any(buffers)});
  if (!buffers.empty()) outputs.assign(buffers.begin(), buffers.end());
  return outputs;
}

std::vector<Datum> Model::run_any(std::vector<Datum> inputs, std::span<Tensor> outputs) const {
  return run_and_list_outputs(*engine_, std::move(inputs), outputs);
}

std::vector<Datum> Model::run_any(const NamedData& inputs, std::span<Tensor> outputs) const {
  return run_and_list_outputs(*engine_, std::cref(inputs), outputs);
}

Future Model::run_async(const std::vector<Tensor>& inputs, RunOptions options) const {
  return engine_->launch(std::span(inputs), std::move(options));
}

Future Model::run_async(const NamedTensors& inputs, RunOptions options) const {
  return run_any_async(NamedData(inputs.begin(), inputs.end()), std::move(options));
}

Future Model::run_any_async(std::vector<Datum> inputs, RunOptions options) const {
  return engine_->launch(std::move(inputs), std::move(options));
}

Future Model::run_any_async(const NamedData& inputs, RunOptions options) const {
  return engine_->launch(std::cref(inputs), std::move(options));
}

}  // namespace hr
