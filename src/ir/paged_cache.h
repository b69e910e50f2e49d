// The operands of a kCachedAttention, as its kernels and its reference form address them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "ir/attributes/cached_attention.h"
#include "ir/reference.h"

namespace hr::ir {

class PagedCache {
 public:
  struct Place {
    int32_t sequence, position;

    bool is_used() const { return sequence >= 0; }
  };

  PagedCache(const CachedAttention& attrs, std::span<const Operand> operands)
      : attrs_(attrs),
        operands_(operands),
        shape_(operands[CachedAttention::kCache].type->shape),
        table_width_(operands[CachedAttention::kPageTable].type->shape[1]) {}

  int64_t key_heads() const { return shape_[2]; }
  int64_t head_size() const { return shape_[4] / kPageTokens; }
  std::span<const Place> places() const {
    const Operand& places = operands_[CachedAttention::kPlaces];
    return {static_cast<const Place*>(places.data), static_cast<size_t>(places.type->shape[0])};
  }
  int64_t first_seen_by(Place place) const {
    return attrs_.window > 0 ? std::max<int64_t>(place.position + 1 - attrs_.window, 0) : 0;
  }

  /// Throws InputError unless every row has all its pages in the cache.
  void check() const;

  /// In elements, where the page that holds this position has a head's keys. Its values follow them.
  int64_t keys_at(int64_t sequence, int64_t position, int64_t head) const {
    const int64_t page = pages_of(sequence)[position / kPageTokens];
    return ((page * shape_[1] + attrs_.layer) * shape_[2] + head) * 2 * shape_[4];
  }
  int64_t values_at(int64_t sequence, int64_t position, int64_t head) const {
    return keys_at(sequence, position, head) + shape_[4];
  }

  /// Writes one head of a row of queries, keys or values. The first two are rotated.
  void read_head(CachedAttention::Operand operand, int64_t row, int64_t head, float* out) const;

 private:
  const int32_t* pages_of(int64_t sequence) const {
    return static_cast<const int32_t*>(operands_[CachedAttention::kPageTable].data) + sequence * table_width_;
  }

  const CachedAttention& attrs_;
  std::span<const Operand> operands_;
  const Shape& shape_;
  int64_t table_width_;
};

/// The largest finite float16. Keys and values saturate there, so that a weight of 0 always hides them.
inline constexpr float kMaxCachedHalf = 65504;

}  // namespace hr::ir
