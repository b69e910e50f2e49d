#include "language/running/kv_cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/memory.h"
#include "base/shape.h"
#include "ir/attributes/cached_attention.h"

namespace hr::language {

using ir::kPageTokens;

KvCache::KvCache(DType type, const Shape& shape, int64_t kept_pages)
    : page_bytes_(checked_size(shape) / shape[0] * size_of(type)), kept_pages_(kept_pages) {
  const std::shared_ptr<std::byte> memory = reserve_pages(shape[0] * page_bytes_);
  tensor_ = Tensor::writable_view(type, shape, memory.get(), memory);
}

void KvCache::release(int32_t page) {
  --users_[page];
  if (users_[page] == 0) free_.insert(page);
}

void KvCache::drop(std::list<Sequence>::iterator finished) {
  for (const int32_t page : finished->pages) release(page);
  finished_.erase(finished);
}

// For one page.
bool KvCache::make_room() {
  while (!finished_.empty() && pages_in_use() >= kept_pages_) {
    // The start of a sequence is the likeliest part to be used again.
    Sequence& oldest = finished_.front();
    release(oldest.pages.back());
    oldest.pages.pop_back();
    oldest.tokens.resize(oldest.pages.size() * kPageTokens);
    if (oldest.pages.empty()) finished_.pop_front();
  }
  return pages_in_use() < capacity();
}

int32_t KvCache::take_page() {
  if (free_.empty()) {
    users_.push_back(1);
    return static_cast<int32_t>(users_.size()) - 1;
  }
  const int32_t page = free_.extract(free_.begin()).value();
  users_[page] = 1;
  return page;
}

bool KvCache::unshare(int32_t& page) {
  if (users_[page] == 1) return true;
  const bool has_room = make_room();
  // That may have dropped the other user.
  if (users_[page] == 1 || !has_room) return users_[page] == 1;
  const int32_t copy = take_page();
  auto* const memory = static_cast<std::byte*>(tensor_.mutable_data());
  std::memcpy(memory + copy * page_bytes_, memory + page * page_bytes_, page_bytes_);
  release(std::exchange(page, copy));
  return true;
}

bool KvCache::extend(Sequence& sequence, int64_t length) {
  const size_t written = sequence.tokens.size() / kPageTokens;
  if (written < sequence.pages.size() && !unshare(sequence.pages[written])) return false;
  while (std::ssize(sequence.pages) * kPageTokens < length) {
    if (!make_room()) return false;
    sequence.pages.push_back(take_page());
  }
  return true;
}

void KvCache::adopt_start(Sequence& sequence, std::span<const int32_t> tokens,
                          const std::vector<const Sequence*>& running) {
  const Sequence* donor = nullptr;
  int64_t longest = 0;
  const auto consider = [&](const Sequence& other) {
    const int64_t common = std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin();
    if (other.is_long != sequence.is_long || common <= longest) return;
    donor = &other;
    longest = common;
  };
  for (const Sequence& other : finished_) consider(other);
  for (const Sequence* other : running) consider(*other);
  if (donor == nullptr) return;

  for (const int32_t page : std::exchange(sequence.pages, {})) release(page);
  sequence.tokens.assign(tokens.begin(), tokens.begin() + longest);
  sequence.pages.assign(donor->pages.begin(), donor->pages.begin() + ceil_div(longest, kPageTokens));
  for (const int32_t page : sequence.pages) ++users_[page];
  // A chat's next turn holds all of the last one, and so takes its place.
  const auto finished =
      std::ranges::find_if(finished_, [&](const Sequence& other) { return &other == donor; });
  if (finished != finished_.end() && longest == std::ssize(donor->tokens)) drop(finished);
}

void KvCache::retire(Sequence& sequence) {
  while (std::ssize(sequence.pages) > ceil_div(std::ssize(sequence.tokens), kPageTokens)) {
    release(sequence.pages.back());
    sequence.pages.pop_back();
  }
  if (!sequence.pages.empty()) keep(std::move(sequence));
  sequence = {};
}

// A sequence that is the start of another adds nothing, so a repeated prompt takes no more memory.
void KvCache::keep(Sequence sequence) {
  const auto overlaps = [&](const Sequence& other) {
    const auto [end, other_end] = std::ranges::mismatch(sequence.tokens, other.tokens);
    return other.is_long == sequence.is_long &&
           (end == sequence.tokens.end() || other_end == other.tokens.end());
  };
  if (const auto other = std::ranges::find_if(finished_, overlaps); other != finished_.end()) {
    if (other->tokens.size() > sequence.tokens.size()) std::swap(*other, sequence);
    drop(other);
  }
  finished_.push_back(std::move(sequence));
  // Each new prompt is compared with them all.
  constexpr size_t kMaxFinished = 256;
  if (finished_.size() > kMaxFinished) drop(finished_.begin());
}

}  // namespace hr::language
