#include "compat/stages/model_runner.h"

#include <utility>

#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

class ModelRunner final : public DataFlowStage {
 public:
  ModelRunner(StageWiring wiring, std::shared_ptr<ModelGraph> graph)
      : DataFlowStage(std::move(wiring)), graph_(std::move(graph)) {}

  void step() override {
    const std::optional<Envelopes> inputs = take_inputs();
    if (!inputs) return;
    const ge::DataFlowInfo& info = inputs->front().info;
    Envelopes results;
    try {
      const trace::Span span = call_span(info.GetTransactionId());
      results = run_on_messages(*graph_, *inputs);
    } catch (const std::exception& error) {
      // A run that was cancelled is no failure to report.
      InterruptScope::poll();
      const bool is_bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
      const auto code =
          static_cast<int32_t>(is_bad_input ? ACL_ERROR_GE_PARAM_INVALID : ACL_ERROR_GE_INTERNAL_ERROR);
      report_failure(make_failure(wiring_.name, info, code, error.what()), wiring_.outputs);
      return;
    }
    for (size_t i = 0; i < results.size(); ++i) put(wiring_.outputs[i], std::move(results[i]));
  }

 private:
  std::shared_ptr<ModelGraph> graph_;
};

}  // namespace

Envelopes run_on_messages(ModelGraph& graph, const Envelopes& inputs) {
  Envelope empty_output;
  if (!inputs.empty()) empty_output.info = inputs[0].info;
  std::vector<Tensor> tensors;
  for (const Envelope& input : inputs) {
    if (empty_output.code == 0) empty_output.code = input.code;
    if (input.body == Envelope::kRaw)
      fail<InputError>("a graph takes tensors, but one of its inputs is raw data or a Python object");
    tensors.insert(tensors.end(), input.tensors.begin(), input.tensors.end());
  }
  const bool are_all_empty = !inputs.empty() && tensors.empty();
  if (empty_output.code != 0 || are_all_empty) return Envelopes(graph.output_count(), empty_output);

  Envelopes outputs;
  for (const Tensor& result : graph.prepare_run(tensors).run(tensors))
    outputs.push_back({.info = empty_output.info, .body = Envelope::kTensor, .tensors = {result}});
  return outputs;
}

std::unique_ptr<DataFlowStage> make_model_runner(StageWiring wiring, std::shared_ptr<ModelGraph> graph) {
  return std::make_unique<ModelRunner>(std::move(wiring), std::move(graph));
}

}  // namespace hr::compat
