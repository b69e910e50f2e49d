#include "engine/compile/stage_lru.h"

namespace hr {

StagePointer StageLru::find(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  const Entries::iterator entry = found->second;
  newest_first_.splice(newest_first_.begin(), newest_first_, entry);
  return entry->second;
}

std::vector<StagePointer> StageLru::stages() const {
  std::vector<StagePointer> all;
  for (const auto& [key, stage] : newest_first_) all.push_back(stage);
  return all;
}

// The newest stage stays, however large it is.
bool StageLru::is_over_limit() const {
  return index_.size() > kMaxStages || (index_.size() > 1 && own_bytes_ > kMaxOwnBytes);
}

bool StageLru::add(const Digest& key, StagePointer stage) {
  own_bytes_ += stage->own_bytes;
  newest_first_.emplace_front(key, std::move(stage));
  index_[key] = newest_first_.begin();

  const bool evicts = is_over_limit();
  while (is_over_limit()) {
    const auto& [oldest_key, oldest] = newest_first_.back();
    own_bytes_ -= oldest->own_bytes;
    index_.erase(oldest_key);
    newest_first_.pop_back();
  }
  return evicts;
}

}  // namespace hr
