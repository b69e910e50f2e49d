#include "headrace/model.h"

#include <algorithm>

#include "engine/engine.h"
#include "engine/inputs.h"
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

ModelSummary Model::compile(const NamedShapes& shapes) const {
  return engine_->summarise(*engine_->compile(shapes));
}

void Model::load(const LoadOptions& options) const { engine_->load(options); }

void Model::unload() const { engine_->unload(); }

bool Model::is_frozen(size_t input) const {
  return input < inputs().size() && engine_->loading()->frozen(input) != nullptr;
}

const NamedVariables& Model::variables() const { return engine_->variables(); }

static std::vector<Tensor> only_tensors(std::vector<Datum> outputs, const std::vector<TensorSpec>& specs) {
  std::vector<Tensor> tensors;
  for (Datum& output : outputs) {
    if (!std::holds_alternative<Tensor>(output)) {
      const TensorSpec& spec = specs[tensors.size()];
      fail<ModelError>("output ", quote(spec.name), " (", describe(spec),
                       ") is not a tensor, so only Model::run_any or Python's Model.run can give it");
    }
    tensors.push_back(std::get<Tensor>(std::move(output)));
  }
  return tensors;
}

std::vector<Tensor> Engine::run_tensors(const std::vector<Tensor>& inputs, const std::vector<bool>& stays) {
  const std::shared_ptr<Loading> bound = loading();
  return only_tensors(run(*bound, bound->complete(lower::Data(inputs.begin(), inputs.end())), {}, stays),
                      graph().outputs);
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  return engine_->run_tensors(inputs);
}

std::vector<Tensor> Model::run(const NamedTensors& inputs) const {
  return only_tensors(run_any(NamedData(inputs.begin(), inputs.end())), outputs());
}

void Model::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  engine_->run_into(inputs, outputs);
}

std::vector<Datum> Model::run_any(std::vector<Datum> inputs, std::span<Tensor> outputs) const {
  const std::shared_ptr<Loading> bound = engine_->loading();
  return engine_->run(*bound, bound->complete(std::move(inputs)), outputs);
}

std::vector<Datum> Model::run_any(const NamedData& inputs, std::span<Tensor> outputs) const {
  const std::shared_ptr<Loading> bound = engine_->loading();
  return engine_->run(*bound, bound->complete(inputs), outputs);
}

Future Model::run_async(const std::vector<Tensor>& inputs, RunOptions options) const {
  return run_any_async(std::vector<Datum>(inputs.begin(), inputs.end()), std::move(options));
}

Future Model::run_async(const NamedTensors& inputs, RunOptions options) const {
  return run_any_async(NamedData(inputs.begin(), inputs.end()), std::move(options));
}

Future Model::run_any_async(std::vector<Datum> inputs, RunOptions options) const {
  const std::shared_ptr<Loading> bound = engine_->loading();
  return engine_->launch(bound, bound->complete(std::move(inputs)), std::move(options));
}

Future Model::run_any_async(const NamedData& inputs, RunOptions options) const {
  const std::shared_ptr<Loading> bound = engine_->loading();
  return engine_->launch(bound, bound->complete(inputs), std::move(options));
}

ModelStats Model::stats() const { return engine_->stats(); }

}  // namespace hr
