// What a FlowGraph's attributes and batching ask of a queue.
#pragma once

#include "compat/graphs/operator_state.h"
#include "compat/stages/dataflow_stage.h"

namespace hr::compat {

/// Sets the depth and the overflow policy, if the node does. Throws ModelError.
void apply_queue_attributes(const OperatorDefinition& node, flow::Inlet& inlet);

Window window_of(const Batching& batching);
/// Accepts all but the batches that are not full. Null unless those are to be dropped.
TagFilter remainder_filter(const Batching& batching);

}  // namespace hr::compat
