// FlowGraph::stats.
#include <algorithm>

#include "engine/engine.h"
#include "flow/runtime/scheduler.h"
#include "flow/workers/reports.h"

namespace hr::flow {
namespace {

// What a node's own window refused is the node's failure, not something that it skipped.
void count_refusals_as_failures(const Stage& stage, std::span<const Stage> stages, FlowStats::Node& counts) {
  for (const Inlet& inlet : stage.layout->inlets) {
    if (inlet.source.stage == Outlet::kFlowInput || inlet.source.port > 0) continue;
    const Stage& writer = stages[inlet.source.stage];
    if (writer.layout->name != stage.layout->name) continue;
    const int64_t refused = std::min(writer.counts.failed, counts.skipped);
    counts.failed += refused;
    counts.skipped -= refused;
  }
}

}  // namespace

FlowStats Scheduler::stats() {
  const Lock held = lock();
  FlowStats stats;
  for (const Stage& stage : network_.stages()) {
    const StageLayout& layout = *stage.layout;
    if (!layout.is_user_node()) continue;
    FlowStats::Node& counts = stats.nodes[layout.name];
    counts = stage.counts;
    if (const Model* model = layout.local_model()) counts.cache = Engine::of(*model).compiler().cache_state();
    if (layout.placed) layout.placed->stats->add_to(stats, layout.name);
    count_refusals_as_failures(stage, network_.stages(), counts);
  }
  const Time now = Clock::now();
  for (Edge& edge : network_.edges()) {
    edge.tick(now);
    stats.queues[edge.inlet.name] = edge.stats();
  }
  return stats;
}

}  // namespace hr::flow
