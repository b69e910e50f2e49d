// Several instances of a node behind one stage.
#pragma once

#include <memory>
#include <vector>

#include "compat/stages/dataflow_stage.h"

namespace hr::compat {

/// Gives each set of inputs to one of `instances`, and keeps their results in order. The stage needs a
/// replica for each instance.
std::unique_ptr<DataFlowStage> make_instance_group(StageWiring wiring,
                                                   std::vector<std::unique_ptr<DataFlowStage>> instances,
                                                   bool routes_by_load);

}  // namespace hr::compat
