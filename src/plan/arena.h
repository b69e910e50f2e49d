#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/memory.h"

namespace hr {

/// Lays out buffers in one block of memory as a walk through the steps takes and releases them.
class ArenaPlanner {
 public:
  explicit ArenaPlanner(int64_t alignment = kAlignment) : alignment_(alignment) {}

  /// The offset of the smallest gap that fits, or else of the end.
  int64_t take(int64_t bytes);
  /// The same, but it never grows the arena.
  std::optional<int64_t> take_gap(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  /// `other` must hold only gaps that were taken from this arena and released into it.
  void release_gaps_of(const ArenaPlanner& other);
  int64_t size() const { return size_; }

 private:
  void add_gap(int64_t offset, int64_t bytes);
  /// Gives its size.
  int64_t remove_gap(int64_t offset);

  int64_t alignment_;
  std::set<std::pair<int64_t, int64_t>> by_size_;  // size and offset
  std::map<int64_t, int64_t> gaps_;                // offset to size; neighbours are merged
  int64_t size_ = 0;
};

}  // namespace hr
