// From the rows that reach a flow's outputs to what callers get.
#pragma once

#include "flow/runtime/queue.h"
#include "headrace/flow.h"

namespace hr::flow {

/// Whether a caller should get the row with this tag, which was taken from `outputs`.
bool is_result(const Tag& tag, const Join& outputs);

/// Moves from the row's values.
Result to_result(Rows& rows, size_t row);

}  // namespace hr::flow
