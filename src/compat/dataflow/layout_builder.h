// Collects the stages of a DataFlow, and the runners behind them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compat/dataflow/running_flow.h"
#include "compat/graphs/operator_state.h"

namespace hr::compat {

class LayoutBuilder {
 public:
  /// `flow` gets the runners, and at the end the channels.
  explicit LayoutBuilder(RunningFlow& flow) : flow_(flow) {}

  /// A stage to add, which `runner` serves.
  struct Stage {
    StageWiring wiring;
    std::unique_ptr<DataFlowStage> runner;
    /// 0 for a stage that writes at another.
    size_t output_count = 1;
    flow::CustomTask::Role role = flow::CustomTask::Role::kRelay;
    Pairing pairing = {};
    size_t replicas = 1;
  };

  /// The index that the next stage will get.
  int next_stage() const { return static_cast<int>(layout_.stages.size()); }
  flow::Outlet add_input(const std::string& name);
  void add_stage(Stage stage);
  /// Gives the index of a new stage with one input and one output. See `make_relay`.
  int add_relay(const std::string& name, TagFilter keeps = nullptr);
  /// Adds the stages that batch what `inlet` brings, and gives the queue of the batches.
  flow::Inlet add_batching(const std::string& name, const Batching& batching, flow::Inlet inlet);
  void connect(int stage, size_t port, flow::Inlet inlet) {
    layout_.stages[stage].inlets[port] = std::move(inlet);
  }

  /// Starts the runners and the flow. Throws ModelError if a stage could never run.
  void start(std::vector<flow::Inlet> outputs);

 private:
  /// What decides whether a stage can run, and what it then feeds.
  struct Dependence {
    bool needs_all_inputs;
    int writing_stage;
  };

  void check_all_can_run() const;

  RunningFlow& flow_;
  flow::Layout layout_;
  /// One for each stage.
  std::vector<Dependence> dependences_;
};

}  // namespace hr::compat
