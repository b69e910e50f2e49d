// What all of a server's requests share. It outlives them.
#pragma once

#include <atomic>
#include <cstdint>

#include "headrace/flow.h"
#include "serve/exchange/budget.h"
#include "serve/exchange/failure_log.h"
#include "serve/exchange/ledger.h"
#include "serve/exchange/mailbox.h"
#include "serve/server.h"

namespace hr::serve {

struct Commons {
  /// `wake` is the mailbox's.
  Commons(const Settings& settings, Host host, Mailbox::Task wake);

  const Settings settings;
  const Host host;
  Budget budget;
  FailureLog log;
  /// For the failures that reach no model.
  Ledger unrouted;
  /// The requests that exist, answered or not.
  std::atomic<int64_t> exchanges = 0;

  // These belong to the loop.

  /// The requests for work that were let in, and have no answer yet.
  int64_t accepted = 0;
  int64_t connections = 0;
  bool is_stopping = false;

  Mailbox mailbox;
  /// Decodes and encodes what would keep the loop too long.
  FlowGraph coders;
};

/// A flow whose messages are a `Mailbox::Task` each, which it calls.
FlowGraph make_task_flow(const std::string& name, int replicas);

}  // namespace hr::serve
