#include "compat/dataflow/closures.h"

#include <mutex>
#include <optional>
#include <utility>

#include "compat/stages/model_runner.h"
#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

Envelopes invoke_graph(ModelGraph& graph, const Envelopes& inputs, Timeout timeout) {
  std::optional<flow::Time> deadline;
  const InterruptScope checks_deadline([&] {
    // The time that a first call takes to compile does not count.
    if (!timeout || !graph.is_loaded()) return;
    if (!deadline) deadline = flow::after(flow::Clock::now(), *timeout);
    if (flow::Clock::now() > *deadline)
      fail<TimeoutError>("the graph did not finish within ", timeout->count(), " s");
  });
  return run_on_messages(graph, inputs);
}

// The flow numbers its messages itself, and the results get the caller's id back.
Envelopes invoke_flow(const RunningFlow& flow, Envelopes inputs, Timeout timeout) {
  const uint64_t caller_id = inputs.empty() ? 0 : inputs[0].info.GetTransactionId();
  for (Envelope& input : inputs) input.info.SetTransactionId(0);
  const uint64_t id = flow.feed({}, std::move(inputs), timeout);
  Envelopes outputs = flow.fetch({}, timeout);
  // These are the late results of calls that timed out.
  while (outputs[0].info.GetTransactionId() < id) outputs = flow.fetch({}, timeout);
  for (Envelope& output : outputs) output.info.SetTransactionId(caller_id);
  return outputs;
}

}  // namespace

Closure make_closure(std::shared_ptr<ModelGraph> graph) {
  return [graph = std::move(graph)](const Envelopes& inputs, int32_t timeout_ms) {
    return invoke_graph(*graph, inputs, timeout_from_ms(timeout_ms));
  };
}

Closure make_closure(std::shared_ptr<RunningFlow> flow) {
  const auto mutex = std::make_shared<std::mutex>();
  return [flow = std::move(flow), mutex](const Envelopes& inputs, int32_t timeout_ms) {
    const Timeout timeout = timeout_from_ms(timeout_ms);
    const std::lock_guard lock(*mutex);
    return invoke_flow(*flow, inputs, timeout);
  };
}

}  // namespace hr::compat
