#include "compat/sessions/session_state.h"

#include <utility>

#include "compat/dataflow/dataflow_graph.h"
#include "compat/graphs/model_graph.h"

namespace hr::compat {

std::unique_lock<std::mutex> SessionState::lock_if_open() {
  std::unique_lock lock(mutex_);
  if (close_reason_) std::rethrow_exception(close_reason_);
  if (!options_)
    fail_with_status(ge::GE_CLI_GE_NOT_INITIALIZED, "the engine is not initialised; call GEInitialize first");
  return lock;
}

void SessionState::open(const OptionSet& global) {
  const std::lock_guard lock(mutex_);
  options_ = global.with(own_options_, OptionSet::kSession);
}

void SessionState::add(uint32_t graph_id, const ge::Graph& graph, const OptionMap& given) {
  check_open();
  const OptionSet options = options_.value().with(given, OptionSet::kGraph);
  const std::shared_ptr<const Snapshot> snapshot = snapshot_of(graph);
  std::shared_ptr<AddedGraph> added;
  if (snapshot->flow) {
    added = std::make_shared<DataFlowGraph>(snapshot, options, variables_);
  } else {
    added = std::make_shared<ModelGraph>(snapshot, options, variables_);
  }
  const auto lock = lock_if_open();
  if (graphs_.contains(graph_id))
    fail_with_status(ge::GE_GRAPH_GRAPH_ALREADY_EXIST, "graph id ", graph_id,
                     " is already in use; choose another, or call RemoveGraph first");
  graphs_[graph_id] = added;
}

std::shared_ptr<AddedGraph> SessionState::find(uint32_t graph_id) {
  const auto lock = lock_if_open();
  const auto found = graphs_.find(graph_id);
  if (found == graphs_.end())
    fail_with_status(ge::GE_GRAPH_GRAPH_NOT_EXIST, "there is no graph with id ", graph_id,
                     "; call AddGraph first");
  return found->second;
}

std::shared_ptr<ModelGraph> SessionState::find_model_graph(uint32_t graph_id) {
  auto graph = std::dynamic_pointer_cast<ModelGraph>(find(graph_id));
  if (!graph)
    fail_with_status(ge::UNSUPPORTED, "graph ", graph_id,
                     " is a FlowGraph; use FeedDataFlowGraph and FetchDataFlowGraph");
  return graph;
}

std::shared_ptr<DataFlowGraph> SessionState::find_dataflow_graph(uint32_t graph_id) {
  auto graph = std::dynamic_pointer_cast<DataFlowGraph>(find(graph_id));
  if (!graph) fail_with_status(ge::UNSUPPORTED, "graph ", graph_id, " is not a FlowGraph; use RunGraph");
  return graph;
}

void SessionState::remove(uint32_t graph_id) {
  const std::shared_ptr<AddedGraph> graph = find(graph_id);
  auto lock = lock_if_open();
  graphs_.erase(graph_id);
  lock.unlock();
  graph->close();
}

NamedVariables SessionState::variables() {
  check_open();
  const std::lock_guard lock(variables_->mutex);
  return variables_->named;
}

void SessionState::close(const std::exception_ptr& reason) {
  std::unique_lock lock(mutex_);
  const auto graphs = std::exchange(graphs_, {});
  if (!close_reason_) close_reason_ = reason;
  lock.unlock();
  for (const auto& [graph_id, graph] : graphs) {
    try {
      graph->finish();
    } catch (const std::exception&) {
      // The wait was interrupted, and the graph is closed all the same.
    }
    graph->close();
  }
}

}  // namespace hr::compat
