// Timing one operation on its own, on made-up operands.
#pragma once

#include "plan/backend.h"
#include "plan/times.h"

namespace hr {

/// Adds the time of `node` on `side`, with all that the back end turns it into, and of the transfers of its
/// operands and its result. It adds nothing if the side has too little memory or refuses the data.
void measure(const ir::Program& program, const ir::Node& node, ir::Side side, const Backend& backend,
             Threads threads, Times& times);

}  // namespace hr
