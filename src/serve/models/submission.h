// A request's messages, on their way through a flow.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "headrace/flow.h"
#include "serve/exchange/exchange.h"

namespace hr::serve {

/// For each message, its results.
using Results = std::vector<std::vector<Result>>;

struct Submission {
  /// At least 1.
  size_t count = 1;
  /// It is asked for each index once, in order.
  std::function<Messages(size_t index)> message;
  Timeout timeout = {};
  /// Called only if all have succeeded.
  std::function<void(Results)> on_results = {};
  /// Whether that may wait, as for Python. It is then called on a thread of the flow, and otherwise on the
  /// loop.
  bool may_wait = false;
};

/// The first message that fails also fails the request, and the request's failure cancels its messages. Only
/// a few are in the flow at a time, so that a large request does not stand in front of the others.
void submit(FlowGraph& flow, const ExchangePointer& exchange, Submission submission);

}  // namespace hr::serve
