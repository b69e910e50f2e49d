// A FlowGraph in a session.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "compat/common/options.h"
#include "compat/dataflow/running_flow.h"
#include "compat/graphs/added_graph.h"
#include "compat/graphs/snapshot.h"

namespace hr::compat {

class DataFlowGraph final : public AddedGraph {
 public:
  DataFlowGraph(std::shared_ptr<const Snapshot> graph, OptionSet options,
                std::shared_ptr<SessionVariables> variables)
      : graph_(std::move(graph)), options_(std::move(options)), variables_(std::move(variables)) {}

  void compile(const std::vector<TensorSpec>&) override { started_flow(); }
  void build(const std::vector<TensorSpec>&) override { started_flow(); }
  void finish() override;
  void close() override;
  /// Assembles it at the first call.
  std::shared_ptr<RunningFlow> started_flow();

 private:
  const std::shared_ptr<const Snapshot> graph_;
  const OptionSet options_;
  const std::shared_ptr<SessionVariables> variables_;
  std::mutex mutex_;
  std::shared_ptr<RunningFlow> flow_;
  bool is_closed_ = false;
};

}  // namespace hr::compat
