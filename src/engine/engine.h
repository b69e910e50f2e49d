#pragma once

#include <atomic>
#include <map>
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
  lower::Data run(lower::Data inputs);
  ModelStats stats();

 private:
  std::shared_ptr<const CompiledStage> first_stage(std::span<const Datum> inputs);
  /// From `stage` to the end of its block.
  lower::Data run_stages(std::shared_ptr<const CompiledStage> stage, lower::Data live, Executor& executor);
  std::vector<Tensor> run_plan(const CompiledStage& stage, const lower::Data& inputs, Executor& executor);
  lower::Data run_host(const lower::Source::Node& node, lower::Data operands, Executor& executor);
  std::shared_ptr<const CompiledStage> stage_for(const lower::Entry& entry, std::span<const Datum> inputs);
  CompiledStage compile_stage(const lower::Entry& entry, std::span<const Datum> inputs);
  [[noreturn]] void blame(const ShapeError& error, std::span<const Datum> inputs) const;

  const lower::Source source_;
  /// Of each block.
  const std::vector<lower::Entry> first_entries_;
  const std::unique_ptr<const Backend> backend_;
  const std::string label_;
  const Labels labels_;
  const int thread_cap_;
  const uint32_t nonce_;
  std::atomic<uint32_t> draws_ = 0;

  // Held while compiling, so that runs of known shapes go on meanwhile.
  std::mutex compile_mutex_;
  WeightStore weights_;

  std::mutex mutex_;
  Hasher hasher_;
  /// By block and place, so that a loop with ever new shapes cannot push out the plans around it.
  std::map<std::pair<int32_t, int32_t>, PlanCache> plans_;
  std::vector<std::unique_ptr<Executor>> idle_executors_;
  ModelStats stats_;
};

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options);

}  // namespace hr
