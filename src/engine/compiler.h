#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fork.h"
#include "engine/compile/compile_counters.h"
#include "engine/compile/disk_cache.h"
#include "engine/compile/memory_cache.h"
#include "engine/compile/model_context.h"
#include "engine/compile/stage_builder.h"

namespace hr {

/// Gets a model's stages from the cheapest source: memory, then the compile cache, then the builder. Any
/// thread may use it. One stage is compiled at a time, while runs of known shapes go on.
class Compiler {
 public:
  /// `name` is the model's name for people, and may be empty.
  Compiler(GraphDef graph, const ModelOptions& options, cache::Location location, std::string name);

  const ModelContext& context() const { return context_; }
  const lower::Source& source() const { return context_.source(); }
  const Labels& labels() const { return context_.labels(); }
  const lower::Entry& first_entry(int32_t block) const { return context_.first_entry(block); }
  void dump(std::string_view tag, const ir::Program& program) const { builder_.dumper().dump(tag, program); }

  StagePointer stage_for(const lower::Entry& entry, std::span<const Datum> inputs);
  StagePointer stage_for(const Derivation& derivation);
  /// The model's first stage for these inputs, or null if it is not in memory. It allocates nothing.
  StagePointer known_stage(std::span<const DatumRef> inputs);
  /// The first stages that are in memory, the most recently used first.
  std::vector<StagePointer> first_stages() { return memory_.first_stages(); }
  /// The model's first stage as lowering leaves it, for an analysis.
  lower::Stage lower_first_stage(std::span<const Datum> inputs);
  /// Drops the stages in memory, and the weights that they hold.
  void forget();

  /// Whether the compile cache has any plan of this model.
  bool probe_cache();
  /// "off", "hit" or "miss". Before the first plan, it goes by `probe_cache`.
  std::string_view cache_state() const;
  ModelStats stats() const { return counters_.stats(); }

 private:
  using Build = std::function<CompiledStage()>;

  // `shapes` describes a stage's inputs, for logs, profiles and the cache's index.
  StagePointer load_or_build(const StageKey& key, const std::string& shapes, const Build& build);
  std::optional<CompiledStage> load(const Digest& key, const std::string& shapes);
  CompiledStage build_and_log(const std::string& shapes, const Build& build);
  void save(const Digest& key, const std::string& shapes, CompiledStage& stage);
  trace::Span span_for(trace::Kind kind, const char* name, const std::string& shapes) const;
  void recover_from_fork();

  ModelContext context_;
  MemoryCache memory_;
  CompileCounters counters_;

  /// Guards the three below, and the keys of the source's weights.
  std::mutex compile_mutex_;
  StageBuilder builder_;
  DiskCache disk_;
  WeightStore weights_;
  AtFork at_fork_{{.in_child = [this] { recover_from_fork(); }}};
};

}  // namespace hr
