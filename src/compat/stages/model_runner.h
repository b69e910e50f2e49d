// A GraphPp as a stage.
#pragma once

#include <memory>

#include "compat/graphs/model_graph.h"
#include "compat/stages/dataflow_stage.h"

namespace hr::compat {

/// Gives one message for each output. If the inputs are empty or have a code, the graph is not run, and the
/// outputs are empty and have that code. Throws what the run throws.
Envelopes run_on_messages(ModelGraph& graph, const Envelopes& inputs);

std::unique_ptr<DataFlowStage> make_model_runner(StageWiring wiring, std::shared_ptr<ModelGraph> graph);

}  // namespace hr::compat
