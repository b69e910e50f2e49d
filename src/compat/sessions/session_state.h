// What stands behind a ge::Session: its options, its graphs and their variables.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "compat/common/options.h"
#include "compat/graphs/added_graph.h"
#include "graph/graph.h"

namespace hr::compat {

class DataFlowGraph;
class ModelGraph;

/// Any thread may call it. Once it is closed, each call throws the reason.
class SessionState {
 public:
  SessionState(uint64_t id, OptionMap options) : id_(id), own_options_(std::move(options)) {}

  /// Until then, each call says that the engine is not initialised. Throws InputError for a bad option.
  void open(const OptionSet& global);

  uint64_t id() const { return id_; }
  void add(uint32_t graph_id, const ge::Graph& graph, const OptionMap& options);
  std::shared_ptr<AddedGraph> find(uint32_t graph_id);
  /// Both throw StatusError if it is of the other kind.
  std::shared_ptr<ModelGraph> find_model_graph(uint32_t graph_id);
  std::shared_ptr<DataFlowGraph> find_dataflow_graph(uint32_t graph_id);
  void remove(uint32_t graph_id);
  NamedVariables variables();
  /// Finishes and closes all its graphs. Only the first reason is kept.
  void close(const std::exception_ptr& reason);

 private:
  std::unique_lock<std::mutex> lock_if_open();
  void check_open() { lock_if_open(); }

  const uint64_t id_;
  const OptionMap own_options_;
  const std::shared_ptr<SessionVariables> variables_ = std::make_shared<SessionVariables>();
  std::mutex mutex_;
  /// Set once, when it is opened.
  std::optional<OptionSet> options_;
  std::exception_ptr close_reason_;
  std::map<uint32_t, std::shared_ptr<AddedGraph>> graphs_;
};

}  // namespace hr::compat
