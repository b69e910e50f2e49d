// What stands behind each stage of a DataFlow: it takes a set of messages, and puts any number of results.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/trace.h"
#include "compat/stages/packets.h"

namespace hr::compat {

/// What a function passed to RaiseException.
struct RaisedException {
  int32_t code;
  uint64_t user_context;
  ge::DataFlowInfo info;
  /// Only compared, so that it does not hear of its own.
  const void* raiser;
};

/// What the nodes of one FlowGraph share. A nested FlowGraph has its own.
struct FlowScope {
  FlowSettings settings;
  std::mutex mutex;
  /// The latest exceptions, of `exception_count` in all.
  std::deque<RaisedException> exceptions;
  uint64_t exception_count = 0;
};

/// Where a runner stands in its flow.
struct StageWiring {
  /// For messages.
  std::string name;
  std::shared_ptr<FlowScope> scope;
  /// A node's functions each read at a stage of their own, and all write at the first one's.
  int reading_stage;
  int writing_stage;
  size_t input_count;
  /// The ports of the writing stage that it serves. Its failures go to these.
  std::vector<size_t> outputs = {};
};

class DataFlowStage {
 public:
  explicit DataFlowStage(StageWiring wiring);
  virtual ~DataFlowStage() = default;

  void attach(Channels& channels) { channels_ = &channels; }
  /// Called after all runners are attached, and before the first step.
  virtual void start() {}
  /// Called whenever its queues may have a set to take.
  virtual void step() = 0;

  /// What one of several instances gets, in place of reading the queues itself.
  struct Assignment {
    std::optional<Envelopes> inputs;
    /// Called before each `put`, which keeps the results in order.
    std::function<void()> wait_for_earlier_sets;
  };
  void step_with(Assignment& assignment);

 protected:
  /// From the queues. Nothing if no set is ready, or if it was dropped.
  std::optional<Envelopes> take_set();
  /// From the assignment, or else from the queues. A set that has failed already is passed on instead.
  std::optional<Envelopes> take_inputs();
  /// Waits for room.
  void put(size_t output, Envelope envelope);
  void put_to_all(const Envelope& envelope);
  /// Also logs it, since a code is easily missed and nothing may be reading these outputs.
  void report_failure(const Envelope& failure, std::span<const size_t> outputs);
  trace::Span call_span(uint64_t id) const;

  const StageWiring wiring_;
  /// 0, 1 and so on.
  std::vector<size_t> input_ports_;
  Channels* channels_ = nullptr;
};

using TagFilter = std::function<bool(const flow::Tag&)>;

/// Passes on the packets that `keeps` accepts, or all if it is null. Of any other, only the end of the stream
/// goes on.
std::unique_ptr<DataFlowStage> make_relay(StageWiring wiring, TagFilter keeps);

}  // namespace hr::compat
