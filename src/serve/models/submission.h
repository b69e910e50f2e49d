// A request's messages, on their way through a flow.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "headrace/flow.h"
#include "serve/exchange/exchange.h"

namespace hr::serve {

struct Submission {
  /// At least 1.
  size_t count = 1;
  /// It is asked for each index once, in order.
  std::function<Messages(size_t index)> message;
  Timeout timeout = {};
  /// Called for each message that succeeds, in any order, but one at a time.
  std::function<void(size_t index, const std::vector<Result>& results)> on_results = {};
  /// Called when all have.
  std::function<void()> on_end = {};
  /// Whether those two run on the flow's callback thread, as they must if they may wait for Python. Otherwise
  /// they run on the loop.
  bool uses_callback_thread = false;
};

/// The first message that fails also fails the request, and the request's failure cancels its messages. Only
/// a few are in the flow at a time, so that a large request does not stand in front of the others.
void submit(FlowGraph& flow, const ExchangePointer& exchange, Submission submission);

}  // namespace hr::serve
