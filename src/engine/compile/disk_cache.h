#pragma once

#include <optional>
#include <string>

#include "cache/model_cache.h"
#include "engine/compile/model_context.h"

namespace hr {

/// A model's way into the compile cache. Opening that reads every weight, so it waits for the first use.
/// Not thread-safe, apart from `is_on`.
class DiskCache {
 public:
  /// `model` names it in the cache's listings, and `target` is `StageBuilder::target`.
  DiskCache(ModelContext& context, cache::Location location, std::string model, std::string target);

  bool is_on() const { return !location_.folder.empty(); }
  /// Opens it if it is on and not yet open. Call it before compiling, since it changes the weights' keys.
  void open();
  /// For a forked child: another thread may have left it half changed, so it is not even destroyed.
  void abandon();

  /// These all do nothing unless it is open. A stage that is found is ready to run.
  std::optional<CompiledStage> find(const Digest& key, const std::string& shapes, WeightStore& weights);
  void save(const Digest& key, const std::string& shapes, const CompiledStage& stage,
            const WeightStore& weights);
  bool knows_model() const { return cache_ && cache_->knows_model(); }

  /// An empty store that maps what it lacks from the cache.
  WeightStore make_weight_store();

 private:
  ModelContext& context_;
  const cache::Location location_;
  const std::string model_;
  const std::string target_;
  std::optional<cache::ModelCache> cache_;
};

}  // namespace hr
