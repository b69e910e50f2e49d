// A flow as the profiler sees it.
#include "flow/layout/layout.h"
#include "flow/workers/reports.h"

namespace hr::flow {
namespace {

using trace::FlowInfo;

// The nodes of a flow that workers run stand behind the stage that hands them their messages.
void add_inner_nodes(StageLayout& stage, Layout inner, FlowInfo& info) {
  add_sites(inner);
  const FlowInfo& inside = inner.site.flow->info;
  WorkerStats& stats = *stage.placed->stats;
  const auto first = static_cast<int>(info.nodes.size());
  const auto outer = [&](int node) { return node < 0 ? stage.site.index : first + node; };
  for (const FlowInfo::Node& node : inside.nodes) {
    stats.nodes.push_back(static_cast<int32_t>(info.nodes.size()));
    FlowInfo::Node& added = info.nodes.emplace_back(node);
    added.replicas *= stage.replicas;
    added.is_placed = true;
  }
  for (const FlowInfo::Queue& queue : inside.queues) {
    stats.queues.push_back(queue.reader < 0 ? -1 : static_cast<int32_t>(info.queues.size()));
    if (queue.reader >= 0)
      info.queues.push_back({queue.name, outer(queue.writer), outer(queue.reader), queue.capacity});
  }
  for (size_t port = 0; port < inner.outputs.size(); ++port)
    stage.delegated_outputs[port] = outer(inside.queues[inner.outputs[port].site.index].writer);
}

FlowInfo::Node describe_node(const StageLayout& stage) {
  const CustomTask::Role role = stage.custom() != nullptr ? stage.custom()->role : CustomTask::Role::kRelay;
  const bool is_batched_flow = std::holds_alternative<WholeFlow>(stage.task) && stage.batch;
  const bool is_function =
      stage.function() != nullptr || role == CustomTask::Role::kFunction || is_batched_flow;
  const bool is_model = std::holds_alternative<Model>(stage.task) || role == CustomTask::Role::kModel;
  return {stage.name, describe_task(stage),    stage.replicas,          is_function,
          is_model,   stage.batch.has_value(), stage.placed.has_value()};
}

void add_worker_stats(StageLayout& stage, FlowInfo& info) {
  stage.placed->stats = std::make_shared<WorkerStats>();
  stage.placed->stats->site = stage.site;
  if (const auto* whole = std::get_if<WholeFlow>(&stage.task)) {
    add_inner_nodes(stage, *whole->layout, info);
  } else if (!stage.batch) {  // A batch's call is recorded here, where its members are known.
    stage.placed->stats->nodes = {stage.site.index};
  }
}

int writer_of(const Layout& layout, const Outlet& source) {
  if (source.stage == Outlet::kFlowInput) return source.stage;
  const std::map<size_t, int>& delegated = layout.stages[source.stage].delegated_outputs;
  return delegated.contains(source.port) ? delegated.at(source.port) : source.stage;
}

}  // namespace

void add_sites(Layout& layout) {
  const auto flow = std::make_shared<Site::Flow>();
  FlowInfo& info = flow->info;
  layout.site = {flow};
  for (StageLayout& stage : layout.stages) {
    stage.site = {flow, static_cast<int32_t>(info.nodes.size())};
    info.nodes.push_back(describe_node(stage));
  }
  for (StageLayout& stage : layout.stages) {
    if (stage.placed) add_worker_stats(stage, info);
  }
  const auto add_queue = [&](Inlet& inlet, int reader) {
    inlet.site = {flow, static_cast<int32_t>(info.queues.size())};
    info.queues.push_back({inlet.name, writer_of(layout, inlet.source), reader, inlet.capacity});
  };
  for (StageLayout& stage : layout.stages) {
    for (Inlet& inlet : stage.inlets) add_queue(inlet, stage.site.index);
  }
  for (Inlet& inlet : layout.outputs) add_queue(inlet, FlowInfo::kCaller);
}

}  // namespace hr::flow
