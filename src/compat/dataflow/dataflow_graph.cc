#include "compat/dataflow/dataflow_graph.h"

#include <chrono>

#include "compat/dataflow/assemble.h"

namespace hr::compat {

std::shared_ptr<RunningFlow> DataFlowGraph::started_flow() {
  const std::lock_guard lock(mutex_);
  if (is_closed_) fail_with_status(ge::GE_GRAPH_GRAPH_NOT_EXIST, "the graph has been removed");
  if (!flow_)
    flow_ = assemble(*graph_, options_, variables_, read_deployment(options_.get(option::kDeployFile)));
  return flow_;
}

void DataFlowGraph::finish() {
  constexpr auto kMaxStall = std::chrono::seconds(3);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<RunningFlow> flow = flow_;
  lock.unlock();
  if (flow && !flow->channels->is_forked()) flow->channels->drain(kMaxStall);
}

// A call in progress may share the flow, and the last to let go of it waits for its threads.
void DataFlowGraph::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  const std::shared_ptr<RunningFlow> flow = std::exchange(flow_, nullptr);
  lock.unlock();
  if (flow) flow->cancel();
}

}  // namespace hr::compat
