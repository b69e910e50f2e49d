// Turns a FlowGraph into the stages and queues of a flow.
#pragma once

#include <memory>
#include <string>

#include "compat/common/options.h"
#include "compat/dataflow/deployment.h"
#include "compat/dataflow/running_flow.h"
#include "compat/graphs/added_graph.h"

namespace hr::compat {

/// Compiles its graphs, builds its functions, and starts it. `prefix` goes in front of its nodes' names.
std::shared_ptr<RunningFlow> assemble(const Snapshot& graph, const OptionSet& options,
                                      const std::shared_ptr<SessionVariables>& variables,
                                      const Deployment& deployment, const std::string& prefix = "");

}  // namespace hr::compat
