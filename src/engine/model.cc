// The public Model, as thin adapters over an Engine.
#include "headrace/model.h"

#include <functional>
#include <utility>

#include "engine/embedding.h"
#include "engine/engine.h"
#include "engine/open_model.h"
#include "engine/output_shapes.h"
#include "formats/model_file.h"
#include "graph/graph_builder.h"
#include "graph/select_outputs.h"
#include "profile/session.h"

namespace hr {

// With the outputs that `options` choose, and all that can be said of their types.
static GraphDef with_final_outputs(GraphDef graph, const ModelOptions& options) {
  if (!options.outputs.empty()) graph = select_outputs(std::move(graph), options.outputs);
  if (lacks_output_shapes(graph)) graph = with_output_shapes(std::move(graph));
  return graph;
}

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  GraphDef graph = read_model(path, options.signature);
  try {
    return std::make_shared<Engine>(with_final_outputs(std::move(graph), options), options, path);
  } catch (const ModelError&) {
    rethrow_at(quote(path.native()));
  }
}

Model open_model_bytes(std::string_view bytes, const ModelOptions& options) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  GraphDef graph = with_final_outputs(read_model_bytes(bytes, options.signature), options);
  return std::make_shared<Engine>(std::move(graph), options)->model();
}

ModelDetails details_of(const Model& model) {
  const GraphDef& graph = Engine::of(model).graph();
  return {.producer = graph.metadata.producer,
          .domain = graph.metadata.domain,
          .description = graph.metadata.description,
          .graph_name = graph.name,
          .graph_description = graph.description,
          .version = graph.metadata.version,
          .ir_version = graph.metadata.ir_version,
          .overridable = graph.overridable};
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
  engine_ = std::make_shared<Engine>(with_final_outputs(graph.builder_->graph(), options), options);
}

const std::vector<TensorSpec>& Model::inputs() const { return engine_->graph().inputs; }

const std::vector<TensorSpec>& Model::outputs() const { return engine_->graph().outputs; }

std::map<std::string, std::string> Model::metadata() const {
  std::map<std::string, std::string> values;
  for (const auto& [key, value] : engine_->graph().metadata.properties) values[key] = value;
  return values;
}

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
