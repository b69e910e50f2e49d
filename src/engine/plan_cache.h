#pragma once

#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "cache/compiled_stage.h"

namespace hr {

/// The plans that were used last, bounded in number and in the memory that they hold. Not thread-safe.
class PlanCache {
 public:
  static constexpr size_t kMostPlans = 128;
  static constexpr int64_t kMostOwnBytes = int64_t{64} << 20;

  /// Null on a miss.
  std::shared_ptr<const CompiledStage> find(const Digest& key);
  /// Says whether others had to go.
  bool add(const Digest& key, std::shared_ptr<const CompiledStage> stage);

  /// The most recently used first.
  std::vector<std::shared_ptr<const CompiledStage>> stages() const;

 private:
  using Entries = std::list<std::pair<Digest, std::shared_ptr<const CompiledStage>>>;
  Entries newest_first_;
  std::unordered_map<Digest, Entries::iterator, Digest::Hash> index_;
  int64_t own_bytes_ = 0;
};

}  // namespace hr
