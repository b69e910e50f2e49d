#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/fail.h"
#include "engine/plan_cache.h"
#include "headrace/model.h"
#include "plan/executor.h"
#include "plan/weight_store.h"

namespace hr {

/// What stands behind a Model: it compiles stages as their shapes turn up, and runs them.
class Engine {
 public:
  /// `label` names the model in messages; it may be empty.
  Engine(GraphDef graph, const ModelOptions& options, std::string label = "");

  const GraphDef& graph() const { return source_.graph(); }
  const Backend& backend() const { return *backend_; }
  Threads threads() const;

  /// The first stage, which is the whole model unless a shape depends on data.
  std::shared_ptr<const CompiledStage> compile(const NamedShapes& shapes);
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  ModelStats stats();

 private:
  std::vector<Tensor> run_stages(std::span<const Tensor> inputs, Executor& executor);
  std::shared_ptr<const CompiledStage> stage_for(const lower::Entry& entry, std::span<const Tensor> inputs);
  CompiledStage compile_stage(const lower::Entry& entry, std::span<const Tensor> inputs);
  [[noreturn]] void blame(const ShapeError& error, std::span<const Tensor> inputs, bool is_first_stage) const;

  const lower::Source source_;
  const lower::Entry first_entry_;
  const std::unique_ptr<const Backend> backend_;
  const std::string label_;
  const Labels labels_;
  const int thread_cap_;

  // Held while compiling, so that runs of known shapes go on meanwhile.
  std::mutex compile_mutex_;
  WeightStore weights_;

  std::mutex mutex_;
  Hasher hasher_;
  PlanCache plans_;
  std::vector<std::unique_ptr<Executor>> idle_executors_;
  ModelStats stats_;
};

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options);

}  // namespace hr
