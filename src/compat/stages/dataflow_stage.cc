#include "compat/stages/dataflow_stage.h"

#include <numeric>
#include <utility>

#include "base/log.h"

namespace hr::compat {
namespace {

// Threads that a function starts itself have none, so what they send goes at once.
thread_local DataFlowStage::Assignment* current_assignment = nullptr;

struct AssignmentGuard {
  explicit AssignmentGuard(DataFlowStage::Assignment& assignment) { current_assignment = &assignment; }
  ~AssignmentGuard() { current_assignment = nullptr; }
};

class Relay final : public DataFlowStage {
 public:
  Relay(StageWiring wiring, TagFilter keeps) : DataFlowStage(std::move(wiring)), keeps_(std::move(keeps)) {}

  void step() override {
    PacketSet set = channels_->try_take(wiring_.reading_stage, input_ports_, {});
    if (set.empty()) return;
    Packet& packet = *set[0];
    if (!keeps_ || keeps_(packet.tag)) {
      channels_->put(wiring_.writing_stage, 0, std::move(packet));
    } else if (packet.tag.details().header.end_of_stream) {
      put_to_all({.info = from_packet(std::move(packet)).value().info});
    }
  }

 private:
  TagFilter keeps_;
};

}  // namespace

DataFlowStage::DataFlowStage(StageWiring wiring)
    : wiring_(std::move(wiring)), input_ports_(wiring_.input_count) {
  std::iota(input_ports_.begin(), input_ports_.end(), 0);
}

void DataFlowStage::step_with(Assignment& assignment) {
  const AssignmentGuard guard(assignment);
  step();
}

std::optional<Envelopes> DataFlowStage::take_set() {
  const FlowSettings& settings = wiring_.scope->settings;
  return from_packet_set(channels_->try_take(wiring_.reading_stage, input_ports_, pairing_of(settings)),
                         settings);
}

std::optional<Envelopes> DataFlowStage::take_inputs() {
  std::optional<Envelopes> inputs =
      current_assignment != nullptr ? std::move(current_assignment->inputs) : take_set();
  if (!inputs) return inputs;
  for (Envelope& input : *inputs) {
    // These chose among this node's instances, and must not choose among the next one's.
    input.balance_position.reset();
    input.route_label = 0;
    if (input.has_failed()) {
      put_to_all(input);
      return std::nullopt;
    }
  }
  return inputs;
}

void DataFlowStage::put(size_t output, Envelope envelope) {
  if (current_assignment != nullptr) current_assignment->wait_for_earlier_sets();
  channels_->put(wiring_.writing_stage, output, to_packet(std::move(envelope)));
}

void DataFlowStage::put_to_all(const Envelope& envelope) {
  for (const size_t output : wiring_.outputs) put(output, envelope);
}

void DataFlowStage::report_failure(const Envelope& failure, std::span<const size_t> outputs) {
  log(LogLevel::kWarning, failure.failure);
  for (const size_t output : outputs) put(output, failure);
}

trace::Span DataFlowStage::call_span(uint64_t id) const {
  return channels_->layout().stages[wiring_.reading_stage].site.call_span(static_cast<int64_t>(id));
}

std::unique_ptr<DataFlowStage> make_relay(StageWiring wiring, TagFilter keeps) {
  return std::make_unique<Relay>(std::move(wiring), std::move(keeps));
}

}  // namespace hr::compat
