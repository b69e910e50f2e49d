// The graphs and flows that a function invokes.
#pragma once

#include <memory>

#include "compat/dataflow/running_flow.h"
#include "compat/graphs/model_graph.h"

namespace hr::compat {

Closure make_closure(std::shared_ptr<ModelGraph> graph);
/// Its calls run one at a time.
Closure make_closure(std::shared_ptr<RunningFlow> flow);

}  // namespace hr::compat
