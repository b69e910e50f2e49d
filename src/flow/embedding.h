// What an interpreter that embeds flows needs besides the public API. Exported for the bindings, and not
// public.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/flow.h"

namespace hr::flow {

/// In a message: bytes that are no text. An interpreter has a type of its own for them.
struct Bytes {
  std::string data;
};

/// Where a `map` gets its items.
struct ItemSource {
  std::function<std::optional<Messages>()> next;
  /// Then it is read on a thread of its own, so that results are given meanwhile.
  bool may_block = false;
  /// Starts the reading on a thread of the interpreter's, which the mapping does not wait for. Then `next`
  /// must own all that it uses.
  std::function<void(std::function<void()>)> launch = {};
  /// Surrounds each run of calls on that thread, and the destruction of `next`.
  InterruptScope::Wrapper around_calls = {};
};

HR_API FlowGraph::Mapping map_source(FlowGraph& flow, ItemSource source);

/// What a server needs of `submit` besides its options.
struct ServerTerms {
  /// `on_done` only signals, and so may run under the flow's lock, which saves waking a thread.
  bool only_signals = false;
  /// With more parts than this, the request is stopped, and its future throws InputError.
  size_t max_results = SIZE_MAX;
};
HR_API ResultFuture submit(FlowGraph& flow, Messages values, SubmitOptions options, ServerTerms terms);
/// Whether it is neither closed, cancelled nor used by ports.
HR_API bool takes_requests(FlowGraph& flow);

/// Closes the flow, and waits until all that it has accepted is answered. The results stay to be fetched.
/// If no call ends for as long as `stall_timeout`, it cancels with a warning and gives false.
HR_API bool finish(FlowGraph& flow, Timeout stall_timeout = {});
/// Waits as `finish` does for what has been fed or submitted so far, but leaves the flow open, and its
/// windows too.
HR_API void await_answers(FlowGraph& flow, Timeout stall_timeout);
/// Whether the calling thread is one of the flow's, which must not wait for its end.
HR_API bool is_own_thread(const FlowGraph& flow);

/// Shares in what a flow's unfetched results hold.
struct Unfetched {
  Messages values;
  std::vector<std::exception_ptr> causes;
};
/// It never waits, and gives nothing if the flow is in use at this moment.
HR_API Unfetched peek_unfetched(FlowGraph& flow);
/// Warns, once, of failed results that `finish` has kept and nobody has fetched.
HR_API void report_unfetched(FlowGraph& flow);

}  // namespace hr::flow
