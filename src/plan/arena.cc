#include "plan/arena.h"

#include <iterator>

#include "base/fail.h"

#include "base/shape.h"

namespace hr {

std::optional<int64_t> ArenaPlanner::take_gap(int64_t bytes) {
  bytes = round_up(bytes, alignment_);
  if (bytes == 0) return 0;
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end()) return std::nullopt;
  const auto [offset, size] = *best;
  gaps_.erase(best);
  if (size > bytes) gaps_[offset + bytes] = size - bytes;
  return offset;
}

int64_t ArenaPlanner::take(int64_t bytes) {
  if (const std::optional<int64_t> gap = take_gap(bytes)) return *gap;
  bytes = round_up(bytes, alignment_);
  int64_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    gaps_.erase(offset);
  }
  size_ = offset + bytes;
  if (size_ > 16 * kMaxElements) fail<ShapeError>("the run would need more than 2^52 bytes");
  return offset;
}

void ArenaPlanner::release(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, alignment_);
  if (bytes == 0) return;
  auto gap = gaps_.emplace(offset, bytes).first;
  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) --gap;
  for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;) {
    gap->second += next->second;
    next = gaps_.erase(next);
  }
}

void ArenaPlanner::release_gaps_of(const ArenaPlanner& other) {
  for (const auto& [offset, bytes] : other.gaps_) release(offset, bytes);
}

}  // namespace hr
