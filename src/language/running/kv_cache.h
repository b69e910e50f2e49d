// The keys and values of all sequences, in pages that sequences with the same start share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <set>
#include <span>
#include <vector>

#include "headrace/language_model.h"

namespace hr::language {

struct Sequence {
  /// Those whose keys and values are in the pages.
  TokenIds tokens;
  std::vector<int32_t> pages;
  /// Its keys were rotated as those of a long sequence.
  bool is_long = false;
};

/// Memory is taken from the system when a page is first used.
class KvCache {
 public:
  /// `type` and `shape` are as ir::CachedAttention has them. Finished sequences are kept while fewer than
  /// `kept_pages` are in use.
  KvCache(DType type, const Shape& shape, int64_t kept_pages);

  const Tensor& tensor() const { return tensor_; }
  size_t taken_bytes() const { return users_.size() * page_bytes_; }
  int64_t capacity() const { return tensor_.shape()[0]; }

  /// Gives the empty `sequence` the longest start of `tokens` that a finished sequence or one of `running`
  /// has.
  void adopt_start(Sequence& sequence, std::span<const int32_t> tokens,
                   const std::vector<const Sequence*>& running);
  /// Gives it pages of its own for the positions from its end up to `length`. Says whether there was room.
  bool extend(Sequence& sequence, int64_t length);
  /// Empties it, but keeps its pages for a later prompt that starts the same.
  void retire(Sequence& sequence);

 private:
  int64_t pages_in_use() const { return std::ssize(users_) - std::ssize(free_); }
  void release(int32_t page);
  void drop(std::list<Sequence>::iterator finished);
  void keep(Sequence sequence);
  bool make_room();
  int32_t take_page();
  bool unshare(int32_t& page);

  Tensor tensor_;
  size_t page_bytes_;
  int64_t kept_pages_;
  /// For each page that was ever used, the sequences that have it.
  std::vector<int32_t> users_;
  std::set<int32_t> free_;
  /// The oldest first.
  std::list<Sequence> finished_;
};

}  // namespace hr::language
