#pragma once

#include <atomic>
#include <mutex>

#include "base/fork.h"
#include "graph/graph_def.h"
#include "headrace/model.h"
#include "plan/executor.h"

namespace hr {

/// What one run works in. It is kept for the next.
struct Workspace {
  Executor executor;
  std::vector<const Tensor*> tensors;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
};

/// What `load` binds, and the memory of the runs. Each run holds it from its launch to its end.
class Loading {
 public:
  /// Throws InputError if `options` do not fit `graph`, which must outlive it.
  Loading(const GraphDef& graph, const LoadOptions& options);

  /// Null unless the input is frozen.
  const Tensor* frozen(size_t input) const { return frozen_[input] ? &*frozen_[input] : nullptr; }
  bool has_callers_arena() const { return arena_.has_value(); }
  int64_t arena_bytes() const { return arena_bytes_; }

  /// Both give all of the graph's inputs, checked and converted.
  std::vector<Datum> complete(std::vector<Datum> given) const;
  std::vector<Datum> complete(NamedData given) const;
  void copy_host_inputs(std::vector<Datum>& inputs) const;

  /// A workspace, for as long as it lives.
  class Lease {
   public:
    explicit Lease(Loading& loading);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    Workspace& operator*() const { return *workspace_; }
    Workspace* operator->() const { return workspace_.get(); }

   private:
    Loading& loading_;
    std::unique_lock<std::mutex> turn_;
    std::unique_ptr<Workspace> workspace_;
    int64_t bytes_before_ = 0;
  };

 private:
  size_t index_of(const std::string& name) const;

  const GraphDef& graph_;
  std::vector<std::optional<Tensor>> frozen_;
  std::vector<std::string> frozen_names_;
  std::vector<size_t> host_inputs_;
  std::optional<Tensor> arena_;
  BriefMutex mutex_;
  std::mutex arena_turn_;
  AtFork at_fork_{{.in_child = [this] { std::construct_at(&arena_turn_); }}};
  std::vector<std::unique_ptr<Workspace>> idle_;
  std::atomic<int64_t> arena_bytes_ = 0;
};

}  // namespace hr
