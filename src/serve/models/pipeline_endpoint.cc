#include "serve/models/pipeline_endpoint.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "flow/embedding.h"
#include "flow/layout/layout.h"
#include "serve/models/pipeline_answer.h"
#include "serve/models/pipeline_values.h"
#include "serve/models/submission.h"

namespace hr::serve {
namespace {

// The input of a model that reads it directly, since only that declares what it is.
std::optional<TensorSpec> declared_input(const flow::Layout& layout, size_t input) {
  const flow::Outlet source = {flow::Outlet::kFlowInput, input};
  for (const flow::StageLayout& stage : layout.stages) {
    for (size_t i = 0; i < std::min(stage.inlets.size(), stage.model_inputs.size()); ++i) {
      if (stage.inlets[i].source != source) continue;
      TensorSpec spec = stage.model_inputs[i];
      if (stage.batch && spec.shape && !spec.shape->empty()) spec.shape->front() = Dim();
      // Each JSON object is a message of its own, as with any other text.
      return spec.key_dtype ? std::nullopt : std::optional(spec);
    }
  }
  return std::nullopt;
}

// It is named as in a pipeline file.
Port output_port(const flow::Layout& layout, const flow::Inlet& output, bool has_declared_inputs) {
  const flow::Outlet& source = output.source;
  if (source.stage == flow::Outlet::kFlowInput) return Port::undeclared(layout.inputs[source.port]);
  const flow::StageLayout& stage = layout.stages[source.stage];
  std::string name = stage.outputs > 1 ? join(stage.name, ":", source.port) : stage.name;
  const auto* model = std::get_if<Model>(&stage.task);
  // Texts and parts add axes.
  if (model == nullptr || output.depth > 0 || !has_declared_inputs) return Port::undeclared(std::move(name));
  return Port::of(std::move(name), model->outputs()[source.port]);
}

// The one shape of the BYTES inputs, which is that of a scalar if there are none.
Shape shape_of_messages(const std::vector<Array>& arrays) {
  std::optional<Shape> shape;
  for (const Array& array : arrays) {
    const auto* texts = std::get_if<Texts>(&array);
    if (texts == nullptr) continue;
    if (shape && *shape != texts->shape)
      fail<InputError>("the BYTES inputs have shapes ", *shape, " and ", texts->shape, ", but must have one");
    shape = texts->shape;
  }
  if (shape && product(*shape) == 0) fail<InputError>("the BYTES input is empty; give at least one element");
  return shape.value_or(Shape());
}

class PipelineEndpoint final : public TensorEndpoint {
 public:
  PipelineEndpoint(std::string name, std::shared_ptr<FlowGraph> flow)
      : TensorEndpoint(Kind::kPipeline, std::move(name)),
        flow_(std::move(flow)),
        layout_(flow::layout_of(*flow_)) {
    if (!layout_.needs_ports.empty())
      fail<ModelError>("it can only be used by ports, and so takes no requests: ", layout_.needs_ports);
    for (size_t i = 0; i < layout_.inputs.size(); ++i) {
      const std::optional<TensorSpec> spec = declared_input(layout_, i);
      add_port(inputs, spec ? Port::of(layout_.inputs[i], *spec) : Port::undeclared(layout_.inputs[i]));
      takes_string_tensor_.push_back(spec && spec->dtype == DType::kString);
    }
    const bool has_declared_inputs = std::ranges::all_of(inputs, &Port::is_declared);
    for (const flow::Inlet& output : layout_.outputs)
      add_port(outputs, output_port(layout_, output, has_declared_inputs));
    flow_->start();
    if (!is_ready()) fail<ModelError>("it is closed, cancelled or used by ports, and so takes no requests");
  }

  void infer(const ExchangePointer& exchange, std::vector<Array> arrays, Timeout timeout,
             std::function<void(Outputs)> on_outputs) override {
    // A model that declares strings takes them all in one message.
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (takes_string_tensor_[i]) arrays[i] = tensor_of(std::move(arrays[i]));
    }
    const Shape shape = shape_of_messages(arrays);
    if (!is_ready()) refuse(Status::kUnavailable, "the pipeline ", quote(name), " has been closed");
    const auto count = static_cast<size_t>(product(shape));
    const auto answer = std::make_shared<PipelineAnswer>(layout_, outputs, shape, *exchange);
    auto give_message = [arrays = std::move(arrays)](size_t index) mutable {
      return take_message(arrays, index);
    };
    submit(*flow_, exchange,
           {.count = count,
            .message = std::move(give_message),
            .timeout = timeout,
            .on_results = [answer](size_t index,
                                   const std::vector<Result>& results) { answer->add(index, results); },
            .on_end = [answer, on_outputs = std::move(on_outputs)] { on_outputs(answer->take()); },
            .uses_callback_thread = true});
  }

  bool is_ready() const override { return flow::takes_requests(*flow_); }
  bool owns_this_thread() const override { return flow::is_own_thread(*flow_); }
  Activity activity() const override { return {.nodes = flow_->stats().nodes}; }

 private:
  // Inputs need no names in a flow, and one node may stand for two outputs.
  static void add_port(std::vector<Port>& ports, Port port) {
    if (std::ranges::count(ports, port.name, &Port::name) > 0) port.name += join("_", ports.size());
    ports.push_back(std::move(port));
  }

  static Messages take_message(std::vector<Array>& arrays, size_t index) {
    Messages message;
    for (Array& array : arrays) {
      auto* texts = std::get_if<Texts>(&array);
      message.push_back(texts != nullptr ? message_of_bytes(std::move(texts->items[index]))
                                         : Message(std::get<Tensor>(array).read_only()));
    }
    return message;
  }

  const std::shared_ptr<FlowGraph> flow_;
  const flow::Layout& layout_;
  std::vector<bool> takes_string_tensor_;
};

}  // namespace

std::unique_ptr<Endpoint> make_pipeline_endpoint(std::string name, std::shared_ptr<FlowGraph> flow) {
  return std::make_unique<PipelineEndpoint>(std::move(name), std::move(flow));
}

}  // namespace hr::serve
