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

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const { return engine_->run(inputs); }

std::vector<Tensor> Model::run(const NamedTensors& inputs) const {
  return engine_->run(in_declared_order(engine_->graph(), inputs));
}

ModelStats Model::stats() const { return engine_->stats(); }

std::vector<std::string> devices() { return {"cpu"}; }

}  // namespace hr
