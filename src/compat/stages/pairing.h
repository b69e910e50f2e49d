// Which messages of several queues belong together, and so form a set.
#pragma once

#include <span>
#include <vector>

#include "flow/runtime/queue.h"

namespace hr::compat {

struct Pairing {
  /// With kNone each message is a set of its own, and the oldest comes first.
  enum Kind : uint8_t { kByOrder, kById, kNone };
  Kind kind = kByOrder;
  /// By id: a message goes without its partners once more than this many wait, or after `timeout`.
  int64_t max_waiting = 0;
  Timeout timeout = {};
};

/// When these queues will have a set to take, if no more messages come.
flow::Time time_of_next_set(std::span<flow::Queue* const> queues, const Pairing& pairing);
/// The indexes of the queues whose first messages are that set.
std::vector<size_t> next_set(std::span<flow::Queue* const> queues, const Pairing& pairing);

}  // namespace hr::compat
