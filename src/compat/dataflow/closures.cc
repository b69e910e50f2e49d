#include "compat/dataflow/closures.h"

#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

// After a timeout its results may still come, and the next call passes over them.
Envelopes call_flow(const Machinery& flow, Envelopes inputs, Timeout timeout) {
  const ge::DataFlowInfo info = inputs.empty() ? ge::DataFlowInfo() : inputs[0].info;
  for (Envelope& input : inputs) input.info.SetTransactionId(0);
  const uint64_t id = flow.feed({}, std::move(inputs), timeout);
  Envelopes outputs;
  do {
    outputs = flow.fetch({}, timeout);
  } while (outputs[0].info.GetTransactionId() < id);
  for (Envelope& output : outputs) output.info.SetTransactionId(info.GetTransactionId());
  return outputs;
}

Envelopes call_graph(ServedGraph& graph, const Envelopes& inputs, Timeout timeout) {
  // A first call's compiling is not held against the timeout.
  std::optional<flow::Time> deadline;
  const InterruptScope scope([&] {
    if (!timeout || !graph.is_loaded()) return;
    if (!deadline) deadline = flow::after(flow::Clock::now(), *timeout);
    if (flow::Clock::now() > *deadline)
      fail<TimeoutError>("the graph did not finish within ", timeout->count(), " s");
  });
  return run_on_messages(graph, inputs);
}

}  // namespace

Closure closure_of(std::shared_ptr<ServedGraph> graph) {
  return [graph = std::move(graph)](const Envelopes& inputs, int32_t timeout) {
    return call_graph(*graph, inputs, timeout_from(timeout));
  };
}

Closure closure_of(std::shared_ptr<Machinery> flow) {
  const auto turn = std::make_shared<std::mutex>();
  return [flow = std::move(flow), turn](const Envelopes& inputs, int32_t timeout) {
    const Timeout limit = timeout_from(timeout);
    const std::lock_guard lock(*turn);
    return call_flow(*flow, inputs, limit);
  };
}

}  // namespace hr::compat
