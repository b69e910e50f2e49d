#include "engine/run/workspace.h"

#include <utility>

namespace hr {

Workspace::Workspace(const GraphDef& graph) : arguments(graph) {
  constexpr size_t kSeeds = 1;
  input_addresses.reserve(graph.inputs.size() + graph.variables.size() + kSeeds);
  output_addresses.reserve(graph.outputs.size() + graph.variables.size());
}

WorkspacePool::WorkspacePool(const GraphDef& graph, std::optional<Tensor> callers_arena)
    : graph_(graph), callers_arena_(std::move(callers_arena)) {
  // It throws for a tensor that cannot be written.
  if (callers_arena_) callers_arena_->mutable_data();
}

std::unique_ptr<Workspace> WorkspacePool::take_idle() {
  const std::lock_guard lock(idle_mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

std::unique_ptr<Workspace> WorkspacePool::make_workspace() {
  auto workspace = std::make_unique<Workspace>(graph_);
  if (callers_arena_) {
    auto* start = static_cast<std::byte*>(callers_arena_->mutable_data());
    workspace->executor.use_arena({start, callers_arena_->byte_size()});
  }
  return workspace;
}

WorkspacePool::Lease::Lease(WorkspacePool& pool)
    : pool_(pool), arena_lock_(pool.arena_mutex_, std::defer_lock) {
  if (pool.has_callers_arena()) arena_lock_.lock();
  workspace_ = pool.take_idle();
  if (workspace_) {
    counted_bytes_ = workspace_->executor.arena_bytes();
  } else {
    workspace_ = pool.make_workspace();
  }
}

WorkspacePool::Lease::~Lease() {
  workspace_->arguments.clear();
  pool_.arena_bytes_ += workspace_->executor.arena_bytes() - counted_bytes_;
  const std::lock_guard lock(pool_.idle_mutex_);
  pool_.idle_.push_back(std::move(workspace_));
}

}  // namespace hr
