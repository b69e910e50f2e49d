#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/trace.h"
#include "cache/compiled_stage.h"
#include "headrace/model.h"
#include "plan/executor.h"

namespace hr {

/// What compiling and running a model both read: its checked graph, its back end and its threads.
class ModelContext {
 public:
  /// `name` is what a profile calls the model. Throws ModelError or InputError.
  ModelContext(GraphDef graph, const ModelOptions& options, std::string name);

  const lower::Source& source() const { return source_; }
  const GraphDef& graph() const { return source_.graph(); }
  const Backend& backend() const { return *backend_; }
  Threads threads() const { return {ThreadPool::shared(), thread_count_}; }
  const Labels& labels() const { return labels_; }
  /// Where a block begins. Block 0 is the model's own graph, and the others are the bodies of loops.
  const lower::Entry& first_entry(int32_t block = 0) const { return first_entries_[block]; }
  bool is_model_entry(const lower::Entry& entry) const { return &entry == first_entries_.data(); }
  /// Whether the model declares every size of every input.
  bool has_fixed_shapes() const;

  /// Changes how the weights are keyed. Nothing may be compiling meanwhile.
  void key_weights(const std::function<Digest(const Tensor&)>& key_of) { source_.key_weights(key_of); }

  /// The model, for the profiler.
  trace::Subject subject() const;
  /// Call it once for each run of `stage`.
  Tracing tracing_for(const CompiledStage& stage) const;

 private:
  lower::Source source_;
  const std::vector<lower::Entry> first_entries_;
  const std::unique_ptr<const Backend> backend_;
  const Labels labels_;
  const int thread_count_;
  const std::string name_;
  const trace::Handle subject_;
};

}  // namespace hr
