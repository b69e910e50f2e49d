#include "plan/arena.h"

#include <iterator>

#include "base/fail.h"
#include "base/shape.h"

namespace hr {

std::optional<int64_t> ArenaPlanner::take_gap(int64_t bytes) {
  bytes = round_up(bytes, alignment_);
  if (bytes == 0) return 0;
  const auto best = by_size_.lower_bound({bytes, 0});
  if (best == by_size_.end()) return std::nullopt;
  const auto [size, offset] = *best;
  remove_gap(offset);
  if (size > bytes) add_gap(offset + bytes, size - bytes);
  return offset;
}

int64_t ArenaPlanner::take(int64_t bytes) {
  if (const std::optional<int64_t> gap = take_gap(bytes)) return *gap;
  int64_t offset = size_;
  if (!gaps_.empty()) {
    // A gap at the very end is too small, but it can be the buffer's first part.
    const auto [last_start, last_size] = *gaps_.rbegin();
    if (last_start + last_size == size_) {
      offset = last_start;
      remove_gap(last_start);
    }
  }
  size_ = offset + round_up(bytes, alignment_);
  if (size_ > 16 * kMaxElements) fail<ShapeError>("the run would need more than 2^52 bytes");
  return offset;
}

void ArenaPlanner::release(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, alignment_);
  if (bytes == 0) return;
  if (gaps_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    const auto [before_start, before_size] = *std::prev(after);
    if (before_start + before_size == offset) {
      offset = before_start;
      bytes += remove_gap(before_start);
    }
  }
  add_gap(offset, bytes);
}

void ArenaPlanner::add_gap(int64_t offset, int64_t bytes) {
  gaps_[offset] = bytes;
  by_size_.emplace(bytes, offset);
}

int64_t ArenaPlanner::remove_gap(int64_t offset) {
  const int64_t bytes = gaps_.extract(offset).mapped();
  by_size_.erase({bytes, offset});
  return bytes;
}

void ArenaPlanner::release_gaps_of(const ArenaPlanner& other) {
  for (const auto& [offset, bytes] : other.gaps_) release(offset, bytes);
}

}  // namespace hr
