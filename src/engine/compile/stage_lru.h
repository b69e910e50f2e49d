#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/compiled_stage.h"

namespace hr {

using StagePointer = std::shared_ptr<const CompiledStage>;

/// The stages that were used last, bounded in number and in the memory that they hold. Not thread-safe.
class StageLru {
 public:
  static constexpr size_t kMaxStages = 128;
  static constexpr int64_t kMaxOwnBytes = int64_t{64} << 20;

  /// Null on a miss.
  StagePointer find(const Digest& key);
  /// Says whether others were evicted.
  bool add(const Digest& key, StagePointer stage);
  /// The most recently used first.
  std::vector<StagePointer> stages() const;

 private:
  using Entries = std::list<std::pair<Digest, StagePointer>>;

  bool is_over_limit() const;

  Entries newest_first_;
  std::unordered_map<Digest, Entries::iterator, Digest::Hash> index_;
  int64_t own_bytes_ = 0;
};

}  // namespace hr
