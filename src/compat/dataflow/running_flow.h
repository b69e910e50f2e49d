// A FlowGraph that has been started.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "compat/functions/function_runner.h"
#include "compat/stages/dataflow_stage.h"

namespace hr::compat {

/// The flow, with all that its stages use.
struct RunningFlow {
  /// Cancels, waits for the calls in progress, and destroys the functions' objects while their contexts live.
  ~RunningFlow();
  /// Its closures too, since a function may be waiting in one.
  void cancel();

  /// No indexes means all inputs. Gives the first message's id. Throws TimeoutError, InputError or Error.
  uint64_t feed(const std::vector<uint32_t>& indexes, Envelopes inputs, Timeout timeout) const;
  /// No indexes means all outputs.
  Envelopes fetch(const std::vector<uint32_t>& indexes, Timeout timeout) const;

  /// Null until it is assembled.
  std::shared_ptr<Channels> channels;
  /// The flows that its functions invoke.
  std::vector<std::shared_ptr<RunningFlow>> closures;
  std::vector<std::unique_ptr<DataFlowStage>> runners;
  std::deque<NodeInstance> instances;
  FlowSettings settings;
};

}  // namespace hr::compat
