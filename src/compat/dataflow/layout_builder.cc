#include "compat/dataflow/layout_builder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compat/dataflow/inlets.h"
#include "compat/stages/step_policy.h"

namespace hr::compat {

flow::Outlet LayoutBuilder::add_input(const std::string& name) {
  layout_.inputs.push_back(name);
  return {flow::Outlet::kFlowInput, layout_.inputs.size() - 1};
}

void LayoutBuilder::add_stage(Stage stage) {
  const StageWiring& wiring = stage.wiring;
  DataFlowStage* runner = stage.runner.get();
  flow_.runners.push_back(std::move(stage.runner));

  flow::StageLayout& added = layout_.stages.emplace_back();
  added.name = wiring.name;
  const auto step = [runner] { runner->step(); };
  added.task = flow::CustomTask{std::make_shared<StepPolicy>(step, stage.pairing), stage.role};
  added.inlets.resize(wiring.input_count);
  added.outputs = stage.output_count;
  added.replicas = static_cast<int>(stage.replicas);
  for (const size_t output : wiring.outputs)
    layout_.stages[wiring.writing_stage].delegated_outputs.emplace(output, wiring.reading_stage);
  dependences_.push_back(
      {.needs_all_inputs = stage.pairing.kind == Pairing::kByOrder, .writing_stage = wiring.writing_stage});
}

int LayoutBuilder::add_relay(const std::string& name, TagFilter keeps) {
  const int stage = next_stage();
  const StageWiring wiring = {.name = name,
                              .scope = nullptr,
                              .reading_stage = stage,
                              .writing_stage = stage,
                              .input_count = 1,
                              .outputs = {0}};
  add_stage({.wiring = wiring, .runner = make_relay(wiring, std::move(keeps))});
  return stage;
}

flow::Inlet LayoutBuilder::add_batching(const std::string& name, const Batching& batching,
                                        flow::Inlet inlet) {
  // The batches of one input may have to wait for those of another, so their queue is as deep as the input's.
  // But behind a queue that overwrites, a deep one would keep what is stale.
  constexpr int64_t kDepthBehindOverwriting = 2;
  const int64_t depth = inlet.overflow == Overflow::kBlock ? inlet.capacity : kDepthBehindOverwriting;
  const int stage = next_stage();
  flow::Inlet batches = {flow::Outlet{stage, 0}, inlet.name + "/batches", depth};

  flow::StageLayout& window = layout_.stages.emplace_back();
  window.name = name + "/batch";
  window.task = window_of(batching);
  window.inlets = {std::move(inlet)};
  dependences_.push_back({.needs_all_inputs = true, .writing_stage = stage});

  TagFilter filter = remainder_filter(batching);
  if (!filter) return batches;
  const int relay = add_relay(name + "/remainder", std::move(filter));
  connect(relay, 0, batches);
  return {flow::Outlet{relay, 0}, batches.name + "/full", depth};
}

void LayoutBuilder::start(std::vector<flow::Inlet> outputs) {
  layout_.outputs = std::move(outputs);
  check_all_can_run();
  flow_.channels = std::make_shared<Channels>(std::move(layout_));
  for (const auto& runner : flow_.runners) runner->attach(*flow_.channels);
  for (const auto& runner : flow_.runners) runner->start();
  flow_.channels->start();
}

// A cycle is sound only if something outside it can set it going. So this follows the messages from the
// flow's inputs, until they reach no further stage.
void LayoutBuilder::check_all_can_run() const {
  std::vector<bool> can_run(layout_.stages.size());
  std::set<int> writers = {flow::Outlet::kFlowInput};
  const auto is_fed = [&](const flow::Inlet& inlet) { return writers.contains(inlet.source.stage); };
  bool has_reached_more = true;
  while (has_reached_more) {
    has_reached_more = false;
    for (size_t i = 0; i < can_run.size(); ++i) {
      if (can_run[i]) continue;
      const std::vector<flow::Inlet>& inlets = layout_.stages[i].inlets;
      can_run[i] = dependences_[i].needs_all_inputs ? std::ranges::all_of(inlets, is_fed)
                                                    : std::ranges::any_of(inlets, is_fed);
      if (!can_run[i]) continue;
      writers.insert(dependences_[i].writing_stage);
      has_reached_more = true;
    }
  }
  for (size_t i = 0; i < can_run.size(); ++i) {
    if (!can_run[i])
      fail<ModelError>("node ", quote(layout_.stages[i].name),
                       " could never run, because it waits on a cycle");
  }
}

}  // namespace hr::compat
