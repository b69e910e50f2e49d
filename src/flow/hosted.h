// What an interpreter needs of a flow besides the public API. Exported for the bindings, and not public.
#pragma once

#include "headrace/flow.h"

namespace hr::flow {

/// Where a `map` gets its items.
struct ItemSource {
  std::function<std::optional<Messages>()> next;
  /// Then it is read on a thread of its own, so that results are given meanwhile.
  bool may_block = false;
  /// Whether `next` owns all that it uses, so that a call which blocks may outlast the mapping.
  bool is_self_contained = false;
  /// Surrounds each run of calls on that thread, and the destruction of `next`.
  InterruptScope::Wrapper around_calls = {};
};

HR_API FlowGraph::Mapping map_source(FlowGraph& flow, ItemSource source);

/// Closes the flow, and waits until all that it has accepted is answered. The results stay to be fetched.
/// If no call ends for as long as `patience`, it cancels with a warning and gives false.
HR_API bool finish(FlowGraph& flow, Timeout patience = {});
/// Warns of failed results that `finish` left to another thread, if that has not fetched them.
HR_API void report_unfetched(FlowGraph& flow);

}  // namespace hr::flow
