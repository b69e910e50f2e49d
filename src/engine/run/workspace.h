// The memory that runs work in.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "engine/run/run_arguments.h"
#include "plan/executor.h"

namespace hr {

/// What one run works in. It is kept for the next, which then allocates nothing.
struct Workspace {
  explicit Workspace(const GraphDef& graph);

  Executor executor;
  RunArguments arguments;
  std::vector<const void*> input_addresses;
  std::vector<void*> output_addresses;
};

/// As many workspaces as runs have been in flight at once. If the caller has given an arena there is only
/// one, and runs wait for it.
class WorkspacePool {
 public:
  /// `graph` must outlive it. Throws InputError if the arena is read-only.
  WorkspacePool(const GraphDef& graph, std::optional<Tensor> callers_arena);

  bool has_callers_arena() const { return callers_arena_.has_value(); }
  int64_t arena_bytes() const { return arena_bytes_; }

  /// Has a workspace to itself for as long as it lives.
  class Lease {
   public:
    explicit Lease(WorkspacePool& pool);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    Workspace& operator*() const { return *workspace_; }
    Workspace* operator->() const { return workspace_.get(); }

   private:
    WorkspacePool& pool_;
    std::unique_lock<std::mutex> arena_lock_;
    std::unique_ptr<Workspace> workspace_;
    /// The part of the workspace's arena that the pool has counted already.
    int64_t counted_bytes_ = 0;
  };

 private:
  std::unique_ptr<Workspace> take_idle();
  std::unique_ptr<Workspace> make_workspace();

  const GraphDef& graph_;
  std::optional<Tensor> callers_arena_;
  std::mutex arena_mutex_;
  AtFork at_fork_{{.in_child = [this] { std::construct_at(&arena_mutex_); }}};
  ForkSafeMutex idle_mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  std::atomic<int64_t> arena_bytes_ = 0;
};

/// What lasts from one `load` to the next, or to `unload`. Each run holds it from its launch to its end.
struct LoadedState {
  LoadedState(const GraphDef& graph, const LoadOptions& options)
      : bindings(graph, options), workspaces(graph, options.arena) {}

  const InputBindings bindings;
  WorkspacePool workspaces;
};

}  // namespace hr
