// The graphs and flows that a function invokes.
#pragma once

#include "compat/dataflow/data_flow.h"

namespace hr::compat {

Closure closure_of(std::shared_ptr<ServedGraph> graph);
/// Its calls take turns.
Closure closure_of(std::shared_ptr<Machinery> flow);

}  // namespace hr::compat
