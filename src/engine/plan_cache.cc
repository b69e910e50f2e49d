#include "engine/plan_cache.h"

namespace hr {

std::shared_ptr<const CompiledStage> PlanCache::find(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
  return found->second->second;
}

std::vector<std::shared_ptr<const CompiledStage>> PlanCache::stages() const {
  std::vector<std::shared_ptr<const CompiledStage>> all;
  for (const auto& entry : newest_first_) all.push_back(entry.second);
  return all;
}

bool PlanCache::add(const Digest& key, std::shared_ptr<const CompiledStage> stage) {
  own_bytes_ += stage->own_bytes;
  newest_first_.emplace_front(key, std::move(stage));
  index_[key] = newest_first_.begin();
  const size_t count = index_.size();
  while (index_.size() > kMostPlans || (index_.size() > 1 && own_bytes_ > kMostOwnBytes)) {
    own_bytes_ -= newest_first_.back().second->own_bytes;
    index_.erase(newest_first_.back().first);
    newest_first_.pop_back();
  }
  return index_.size() < count;
}

}  // namespace hr
