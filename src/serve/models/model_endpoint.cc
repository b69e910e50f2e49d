#include "serve/models/model_endpoint.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "engine/engine.h"
#include "engine/inputs.h"
#include "engine/row_independence.h"
#include "serve/models/pipeline_values.h"
#include "serve/models/submission.h"

namespace hr::serve {
namespace {

// With several, a slow request leaves room for the others. They share the one pool of threads.
constexpr int kReplicasAlone = 8;
// More would only make the batches smaller.
constexpr int kReplicasForBatches = 2;

// Larger requests gain nothing from a batch, and would keep its other members waiting.
bool is_small(const std::vector<Tensor>& tensors) {
  constexpr int64_t kMaxRows = 8;
  constexpr size_t kMaxBytes = 1 << 20;
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.shape().empty() || tensor.shape()[0] != tensors[0].shape()[0]) return false;
    bytes += tensor.byte_size();
  }
  const int64_t rows = tensors[0].shape()[0];
  return rows > 0 && rows <= kMaxRows && bytes <= kMaxBytes;
}

// Images fill the cores by themselves, and long batches of them leave the cache.
int64_t usual_batch(const std::vector<Port>& inputs) {
  const auto is_image = [](const Port& input) { return input.shape.size() >= 4; };
  return std::ranges::any_of(inputs, is_image) ? 2 : 16;
}

// Nothing unless `shape` fits `from`.
std::optional<Shape> translate_shape(const Shape& shape, const Shape& from, Shape to) {
  if (shape.size() != from.size()) return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (from[axis] >= 0 && from[axis] != shape[axis]) return std::nullopt;
    if (from[axis] < 0) *std::ranges::find(to, -1) = shape[axis];
  }
  return to;
}

void show_reshapes(std::vector<Port>& ports, const std::map<std::string, ModelTuning::Reshape>& reshapes) {
  for (const auto& [name, reshape] : reshapes) {
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end())
      fail<ModelError>("its configuration reshapes ", quote(name), ", which the model does not have");
    port->shape = reshape.for_clients;
  }
}

class ModelEndpoint final : public TensorEndpoint {
 public:
  ModelEndpoint(std::string name, const Model& given, ModelTuning tuning)
      : TensorEndpoint(Kind::kModel, std::move(name)), tuning_(std::move(tuning)) {
    describe_ports(given);
    alone_.emplace(make_flow(given, {.replicas = kReplicasAlone}));
    // A flow may have its own copy of the model, for the compile cache.
    const Model& model = *flow::layout_of(*alone_).stages.at(0).local_model();
    if (!Engine::of(model).is_bound()) model.load();
    max_batch = tuning_.max_batch.value_or(usual_batch(inputs));
    if (max_batch > 1 && is_worth_batching(model)) {
      const Batch batch = {.max_size = max_batch, .timeout_ms = tuning_.batch_delay_ms};
      batched_.emplace(make_flow(model, {.batch = batch, .replicas = kReplicasForBatches}));
    } else {
      max_batch = 0;
    }
  }

  void infer(const ExchangePointer& exchange, std::vector<Array> arrays, Timeout timeout,
             std::function<void(Outputs)> on_outputs) override {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < arrays.size(); ++i) tensors.push_back(checked_input(i, std::move(arrays[i])));
    FlowGraph& flow = batched_ && is_small(tensors) ? *batched_ : *alone_;
    Messages message;
    for (size_t i = 0; i < tensors.size(); ++i)
      message.push_back(input_message(std::move(tensors[i]), specs_[i]));
    auto give_message = [message = std::move(message)](size_t) mutable { return std::move(message); };
    auto on_results = [this, on_outputs = std::move(on_outputs)](size_t, const std::vector<Result>& results) {
      on_outputs(outputs_of(results[0].values()));
    };
    submit(flow, exchange,
           {.message = std::move(give_message), .timeout = timeout, .on_results = std::move(on_results)});
  }

  Activity activity() const override {
    FlowStats::Node total = alone_->stats().nodes.begin()->second;
    int64_t runs = total.processed;
    if (batched_) {
      const FlowStats::Node batched = batched_->stats().nodes.begin()->second;
      total.processed += batched.processed;
      total.failed += batched.failed;
      total.busy_s += batched.busy_s;
      runs += batched.batches;
    }
    return {.messages = total.processed, .runs = runs, .nodes = {{name, total}}};
  }

 private:
  void describe_ports(const Model& model) {
    for (size_t i = 0; i < model.inputs().size(); ++i) {
      if (model.is_frozen(i)) continue;
      TensorSpec& spec = specs_.emplace_back(model.inputs()[i]);
      if (Engine::of(model).graph().any_batch.contains(spec.name)) spec.shape->front() = "batch";
      inputs.push_back(Port::of(spec.name, spec));
    }
    if (inputs.empty()) fail<ModelError>("it has no inputs, so a request would have nothing to say");
    for (const TensorSpec& spec : model.outputs()) outputs.push_back(Port::of(spec.name, spec));
    show_reshapes(inputs, tuning_.input_reshapes);
    show_reshapes(outputs, tuning_.output_reshapes);
  }

  FlowGraph make_flow(const Model& model, NodeOptions options) const {
    options.name = name;
    std::vector<FlowOperator> data;
    for (const Port& input : inputs) data.push_back(FlowData(join("input ", input.name)));
    FlowGraph flow({FlowNode(GraphPp(model), std::move(options)).wire(data)});
    flow.start();
    return flow;
  }

  Tensor checked_input(size_t index, Array array) const {
    const Port& port = inputs[index];
    if (datatype_of(array) != port.datatype)
      fail<InputError>("input ", quote(port.name), " is ", datatype_of(array), ", but the model takes ",
                       port.datatype);
    Tensor tensor = tensor_of(std::move(array));
    if (const auto found = tuning_.input_reshapes.find(port.name); found != tuning_.input_reshapes.end()) {
      const std::optional<Shape> shape = translate_shape(tensor.shape(), port.shape, found->second.in_model);
      if (!shape)
        fail<InputError>("input ", quote(port.name), " has shape ", tensor.shape(), ", but the model takes ",
                         port.shape);
      tensor = tensor.reshaped(*shape);
    }
    // A wrong shape would only be found in a batch that it has already spoilt.
    if (!specs_[index].key_dtype) check_input_shape(specs_[index], tensor.shape());
    return tensor;
  }

  Outputs outputs_of(const Messages& values) const {
    Outputs arrays;
    for (size_t i = 0; i < values.size(); ++i) {
      if (const auto* map = values[i].find<Map>()) {
        arrays.push_back(array_of(*map));
        continue;
      }
      Tensor tensor = values[i].tensor();
      if (const auto found = tuning_.output_reshapes.find(outputs[i].name);
          found != tuning_.output_reshapes.end()) {
        const std::optional<Shape> shape =
            translate_shape(tensor.shape(), found->second.in_model, outputs[i].shape);
        if (!shape) {
          fail<ModelError>("output ", quote(outputs[i].name), " has shape ", tensor.shape(),
                           ", but its configuration reshapes ", found->second.in_model);
        }
        tensor = tensor.reshaped(*shape);
      }
      arrays.push_back(array_of(tensor));
    }
    return arrays;
  }

  const ModelTuning tuning_;
  std::vector<TensorSpec> specs_;
  std::optional<FlowGraph> alone_;
  /// Only if the model's rows are independent.
  std::optional<FlowGraph> batched_;
};

}  // namespace

std::unique_ptr<Endpoint> make_model_endpoint(std::string name, const Model& model, ModelTuning tuning) {
  return std::make_unique<ModelEndpoint>(std::move(name), model, std::move(tuning));
}

}  // namespace hr::serve
