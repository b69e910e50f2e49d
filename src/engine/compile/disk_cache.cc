#include "engine/compile/disk_cache.h"

#include <memory>
#include <utility>

namespace hr {

DiskCache::DiskCache(ModelContext& context, cache::Location location, std::string model, std::string target)
    : context_(context),
      location_(std::move(location)),
      model_(std::move(model)),
      target_(std::move(target)) {}

void DiskCache::open() {
  if (cache_ || !is_on()) return;
  cache_.emplace(location_, context_.graph(), model_, target_, context_.threads().count);
  // Keyed by their contents, weights and all that is made from them are the same in any model and process.
  context_.key_weights([&](const Tensor& weight) { return cache_->fingerprint().key_of(weight); });
}

void DiskCache::abandon() { std::construct_at(&cache_); }

std::optional<CompiledStage> DiskCache::find(const Digest& key, const std::string& shapes,
                                             WeightStore& weights) {
  if (!cache_) return std::nullopt;
  std::optional<CompiledStage> stage = cache_->find(key, shapes, weights);
  if (stage) context_.backend().load(stage->plan, context_.labels());
  return stage;
}

void DiskCache::save(const Digest& key, const std::string& shapes, const CompiledStage& stage,
                     const WeightStore& weights) {
  if (cache_) cache_->save(key, shapes, stage, weights);
}

WeightStore DiskCache::make_weight_store() {
  return WeightStore([this](const Digest& key, const ir::Type& type) {
    return cache_ ? cache_->find_weight(key, type) : std::nullopt;
  });
}

}  // namespace hr
