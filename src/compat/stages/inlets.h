// What a FlowGraph's attributes and batches ask of a queue.
#pragma once

#include "compat/graphs/definition.h"
#include "flow/channels.h"

namespace hr::compat {

/// Sets the depth and the policy, if the node does. Throws ModelError.
void apply_queue_attributes(const Definition& node, flow::Inlet& inlet);

Window window_of(const Definition::Batching& batching);
/// Tells a full batch from a remainder. Null unless remainders are to be dropped.
std::function<bool(const flow::Tag&)> fullness_test(const Definition::Batching& batching);

}  // namespace hr::compat
