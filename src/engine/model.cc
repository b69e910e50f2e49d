#include "headrace/model.h"

#include "engine/engine.h"
#include "engine/inputs.h"
#include "engine/output_shapes.h"
#include "formats/onnx.h"
#include "graph/graph_builder.h"

namespace hr {

static const ModelOptions& checked(const ModelOptions& options) {
  if (options.threads < 0)
    fail<InputError>("threads is ", options.threads,
                     "; give 1 or more, or leave it out to use the whole pool");
  return options;
}

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options) {
  GraphDef graph = read_onnx(path);
  try {
    if (!graph.untyped.empty()) graph = with_output_shapes(std::move(graph));
    return std::make_shared<Engine>(std::move(graph), checked(options), quote(path.native()));
  } catch (const ModelError&) {
    rethrow_at(quote(path.native()));
  }
}

Model::Model(const std::filesystem::path& path, const ModelOptions& options)
    : engine_(open_engine(path, options)) {}

Model::Model(const Graph& graph, const ModelOptions& options)
    : engine_(std::make_shared<Engine>(with_output_shapes(graph.builder_->graph()), checked(options))) {}

const std::vector<TensorSpec>& Model::inputs() const { return engine_->graph().inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return engine_->graph().outputs; }

void Model::compile(const NamedShapes& shapes) const { engine_->compile(shapes); }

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

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  return only_tensors(engine_->run({inputs.begin(), inputs.end()}), outputs());
}

std::vector<Tensor> Model::run(const NamedTensors& inputs) const {
  return only_tensors(run_any(NamedData(inputs.begin(), inputs.end())), outputs());
}

std::vector<Datum> Model::run_any(std::vector<Datum> inputs) const { return engine_->run(std::move(inputs)); }

std::vector<Datum> Model::run_any(const NamedData& inputs) const {
  return engine_->run(in_declared_order(engine_->graph(), inputs));
}

ModelStats Model::stats() const { return engine_->stats(); }

std::vector<std::string> devices() { return {"cpu"}; }

}  // namespace hr
