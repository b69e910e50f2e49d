// Relays and models. Functions have a file of their own.
#include "compat/stages/workers.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"

namespace hr::compat {
namespace {

// A function's own threads have none, so what they send goes at once.
thread_local Worker::Handover* current_handover = nullptr;

class Relay final : public Worker {
 public:
  Relay(Place place, std::function<bool(const flow::Tag&)> keeps)
      : Worker(std::move(place)), keeps_(std::move(keeps)) {}

  void step() override {
    flow::Packets set = channels_->take_ready(place_.stage, ports_, {});
    if (set.empty()) return;
    flow::Packet& packet = *set[0];
    if (!keeps_ || keeps_(packet.tag)) return void(channels_->put(place_.stage, ports_, {&packet, 1}));
    if (packet.tag.details().header.end_of_stream) put(0, {from_packet(std::move(packet)).value().info});
  }

 private:
  std::function<bool(const flow::Tag&)> keeps_;
};

class ModelWorker final : public Worker {
 public:
  ModelWorker(Place place, std::shared_ptr<ServedGraph> graph)
      : Worker(std::move(place)), graph_(std::move(graph)) {}

  void step() override {
    const std::optional<Envelopes> inputs = take();
    if (!inputs) return;
    const ge::DataFlowInfo& info = (*inputs)[0].info;
    Envelopes results;
    try {
      const trace::Span span = call_span(info.GetTransactionId());
      results = run_on_messages(*graph_, *inputs);
    } catch (const std::exception& error) {
      InterruptScope::poll();
      const auto code = dynamic_cast<const InputError*>(&error) != nullptr ? ACL_ERROR_GE_PARAM_INVALID
                                                                           : ACL_ERROR_GE_INTERNAL_ERROR;
      return put_failure(failure_of(place_.name, info, static_cast<int32_t>(code), error.what()),
                         place_.outputs);
    }
    for (size_t i = 0; i < results.size(); ++i) put(place_.outputs[i], std::move(results[i]));
  }

 private:
  std::shared_ptr<ServedGraph> graph_;
};

}  // namespace

Worker::Worker(Place place) : place_(std::move(place)), ports_(place_.inputs) {
  std::iota(ports_.begin(), ports_.end(), 0);
}

void Worker::step_on(Handover& handover) {
  const std::unique_ptr<Handover, void (*)(Handover*)> current(current_handover = &handover,
                                                               [](Handover*) { current_handover = nullptr; });
  step();
}

std::optional<Envelopes> Worker::take_set() {
  const FlowSettings& settings = place_.scope->settings;
  return from_set(channels_->take_ready(place_.stage, ports_, pairing_of(settings)), settings);
}

std::optional<Envelopes> Worker::take() {
  std::optional<Envelopes> inputs =
      current_handover != nullptr ? std::move(current_handover->inputs) : take_set();
  if (!inputs) return inputs;
  // These chose among this node's instances, and must not choose among the next one's.
  for (Envelope& input : *inputs) input.share.reset(), input.route_label = 0;
  for (const Envelope& input : *inputs) {
    if (input.failure.empty()) continue;
    for (const size_t output : place_.outputs) put(output, input);
    return std::nullopt;
  }
  return inputs;
}

void Worker::put(size_t output, Envelope envelope) {
  if (current_handover != nullptr) current_handover->wait_for_earlier_sets();
  flow::Packet packet = to_packet(std::move(envelope));
  channels_->put(place_.writing_stage, {&output, 1}, {&packet, 1});
}

// Also in the log, since a code is easily missed and nothing may be reading these outputs.
void Worker::put_failure(const Envelope& failure, std::span<const size_t> outputs) {
  log(LogLevel::kWarning, failure.failure);
  for (const size_t output : outputs) put(output, failure);
}

trace::Span Worker::call_span(uint64_t id) const {
  return channels_->layout().stages[place_.stage].site.call_span(static_cast<int64_t>(id));
}

std::unique_ptr<Worker> make_relay(Worker::Place place, std::function<bool(const flow::Tag&)> keeps) {
  return std::make_unique<Relay>(std::move(place), std::move(keeps));
}

std::unique_ptr<Worker> make_model_worker(Worker::Place place, std::shared_ptr<ServedGraph> graph) {
  return std::make_unique<ModelWorker>(std::move(place), std::move(graph));
}

Envelopes run_on_messages(ServedGraph& graph, const Envelopes& inputs) {
  Envelope pattern = {inputs.empty() ? ge::DataFlowInfo() : inputs[0].info};
  std::vector<Tensor> tensors;
  for (const Envelope& input : inputs) {
    if (pattern.code == 0) pattern.code = input.code;
    if (input.body == Envelope::kRaw)
      fail<InputError>("a graph takes tensors, but one of its inputs is raw data or a Python object");
    tensors.insert(tensors.end(), input.tensors.begin(), input.tensors.end());
  }
  if (pattern.code != 0 || (tensors.empty() && !inputs.empty()))
    return Envelopes(graph.output_count(), pattern);
  Envelopes outputs;
  pattern.body = Envelope::kTensor;
  for (const Tensor& result : graph.ready_for(tensors).run(tensors))
    outputs.emplace_back(pattern).tensors = {result};
  return outputs;
}

}  // namespace hr::compat
