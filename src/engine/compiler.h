#pragma once

#include <map>
#include <mutex>

#include "base/fork.h"
#include "cache/model_cache.h"
#include "engine/plan_cache.h"
#include "engine/scheduling.h"
#include "headrace/model.h"
#include "plan/executor.h"
#include "plan/fold_constants.h"

namespace hr {

using StagePointer = std::shared_ptr<const CompiledStage>;

/// A program that is derived from the model, such as a step of training.
struct Derivation {
  using Planner = std::function<Plan(ir::Program)>;

  /// Of all that it depends on, apart from the model.
  Digest key;
  std::function<std::string()> describe;
  /// The passes come between these two.
  std::function<ir::Program()> lower;
  std::function<Plan(ir::Program, const Planner&)> finish;
  bool has_gradients = false;
};

/// Finds the plan of a stage: in memory, in the compile cache, or by compiling it.
class Compiler {
 public:
  /// `name` is the model's for people, and may be empty.
  Compiler(GraphDef graph, const ModelOptions& options, cache::Location location, std::string name);

  const lower::Source& source() const { return source_; }
  const Backend& backend() const { return *backend_; }
  Threads threads() const { return {ThreadPool::shared(), thread_cap_}; }
  const Labels& labels() const { return labels_; }
  const lower::Entry& first_entry(int32_t block) const { return first_entries_[block]; }

  StagePointer stage_for(const lower::Entry& entry, std::span<const Datum> inputs);
  StagePointer stage_for(const Derivation& derivation);
  /// The model's first stage as lowering leaves it, for an analysis.
  lower::Stage lower_first_stage(std::span<const Datum> inputs);
  /// The model's first stage for these tensors, if it is in memory. It allocates nothing.
  StagePointer known_stage(std::span<const Tensor* const> inputs);
  /// Those in memory, the most recently used first.
  std::vector<StagePointer> first_stages();
  /// Drops the plans and the weights that they hold.
  void forget();

  /// Whether the cache has any plan of this model.
  bool probe_cache();
  /// "off", "hit" or "miss". Before the first plan, it goes by `probe_cache`.
  std::string_view cache_state();
  ModelStats stats();

  /// Writes `<tag>-<block>.dot`, if the options ask for it. With its plan, nodes are coloured by back end.
  void dump(std::string_view tag, const ir::Program& program, int32_t block = 0,
            const Plan* plan = nullptr) const;

  /// The model, for the profiler.
  trace::Subject subject() const;
  /// Call it once for each run of `stage`.
  Tracing tracing_for(const CompiledStage& stage) const;

 private:
  void add_to_key(const lower::Entry::Input& input, const Tensor& tensor);
  void open_cache();
  void recover_from_fork();
  WeightStore empty_store();
  std::string describe(const lower::Entry& entry, std::span<const Datum> inputs) const;
  trace::Event event_for(trace::Kind kind, const std::string& shapes) const;
  std::optional<CompiledStage> look_up(const Digest& key, const std::string& shapes);
  Folded optimise(ir::Program program, bool are_shapes_final);
  CompiledStage compile(const lower::Entry& entry, std::span<const Datum> inputs);
  CompiledStage compile(const Derivation& derivation);
  void store(const Digest& key, const std::string& shapes, CompiledStage& stage);
  StagePointer add_stage(PlanCache& plans, const Digest& key, const std::string& shapes,
                         const std::function<CompiledStage()>& compile);

  lower::Source source_;
  const std::vector<lower::Entry> first_entries_;
  const std::unique_ptr<const Backend> backend_;
  const Labels labels_;
  const int thread_cap_;
  const cache::Location location_;
  const std::string name_;
  const trace::Handle handle_;
  const int dump_level_;
  const std::filesystem::path dump_dir_;

  // Held while compiling, so that runs of known shapes go on meanwhile. It also guards the weights' keys.
  std::mutex compile_mutex_;
  std::optional<cache::ModelCache> cache_;
  WeightStore weights_;
  Scheduling scheduling_;

  BriefMutex mutex_;
  Hasher hasher_;
  /// By block and place, so that a loop with ever new shapes cannot push out the plans around it.
  std::map<std::pair<int32_t, int32_t>, PlanCache> plans_;
  ModelStats stats_;
  bool is_in_cache_ = false;
  AtFork at_fork_{{.in_child = [this] { recover_from_fork(); }}};
};

}  // namespace hr
