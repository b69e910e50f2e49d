// A flow as the profiler sees it.
#include "flow/ledger.h"

namespace hr::flow {
namespace {

using trace::FlowInfo;

// The nodes of a flow that workers run stand behind the stage that hands them their messages.
void add_inner_nodes(StageLayout& stage, Layout inner, FlowInfo& info) {
  add_sites(inner);
  const FlowInfo& inside = inner.site.flow->info;
  Ledger& ledger = *stage.placed->ledger;
  const auto first = static_cast<int>(info.nodes.size());
  const auto outer = [&](int node) { return node < 0 ? stage.site.index : first + node; };
  for (const FlowInfo::Node& node : inside.nodes) {
    ledger.nodes.push_back(static_cast<int32_t>(info.nodes.size()));
    info.nodes.emplace_back(node).replicas *= stage.replicas;
    info.nodes.back().is_placed = true;
  }
  for (const FlowInfo::Queue& queue : inside.queues) {
    ledger.queues.push_back(queue.reader < 0 ? -1 : static_cast<int32_t>(info.queues.size()));
    if (queue.reader >= 0)
      info.queues.push_back({queue.name, outer(queue.writer), outer(queue.reader), queue.capacity});
  }
  for (size_t port = 0; port < inner.outputs.size(); ++port)
    stage.lent_outputs[port] = outer(inside.queues[inner.outputs[port].site.index].writer);
}

}  // namespace

void add_sites(Layout& layout) {
  const auto flow = std::make_shared<Site::Flow>();
  FlowInfo& info = flow->info;
  layout.site = {flow};
  for (StageLayout& stage : layout.stages) {
    stage.site = {flow, static_cast<int32_t>(info.nodes.size())};
    const Process::Role role = stage.process() != nullptr ? stage.process()->role : Process::kHelper;
    const bool is_batched_flow = std::holds_alternative<WholeFlow>(stage.task) && stage.batch;
    info.nodes.push_back({stage.name, describe_task(stage), stage.replicas,
                          stage.function() != nullptr || role == Process::kFunction || is_batched_flow,
                          std::holds_alternative<Model>(stage.task) || role == Process::kModel,
                          stage.batch.has_value(), stage.placed.has_value()});
  }
  for (StageLayout& stage : layout.stages) {
    if (!stage.placed) continue;
    (stage.placed->ledger = std::make_shared<Ledger>())->site = stage.site;
    if (const auto* whole = std::get_if<WholeFlow>(&stage.task)) {
      add_inner_nodes(stage, *whole->layout, info);
    } else if (!stage.batch) {  // A batch's call is recorded here, where its members are known.
      stage.placed->ledger->nodes = {stage.site.index};
    }
  }
  const auto add_queue = [&](Inlet& inlet, int reader) {
    inlet.site = {flow, static_cast<int32_t>(info.queues.size())};
    const auto& [stage, port] = inlet.source;
    const bool is_lent = stage != Outlet::kFlowInput && layout.stages[stage].lent_outputs.contains(port);
    info.queues.push_back(
        {inlet.name, is_lent ? layout.stages[stage].lent_outputs.at(port) : stage, reader, inlet.capacity});
  };
  for (StageLayout& stage : layout.stages) {
    for (Inlet& inlet : stage.inlets) add_queue(inlet, stage.site.index);
  }
  for (Inlet& inlet : layout.outputs) add_queue(inlet, FlowInfo::kCaller);
}

}  // namespace hr::flow
