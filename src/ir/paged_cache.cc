#include "ir/paged_cache.h"

#include "base/fail.h"

namespace hr::ir {

void PagedCache::check() const {
  const int64_t sequences = operands_[CachedAttention::kPageTable].type->shape[0];
  Place previous = {-1, 0};
  for (const Place place : places()) {
    if (!place.is_used()) continue;
    if (place.sequence >= sequences || place.position < 0 || place.position >= table_width_ * kPageTokens)
      fail<InputError>("position ", place.position, " of sequence ", place.sequence, " is outside the cache");
    const int64_t checked = place.sequence == previous.sequence ? previous.position / kPageTokens : 0;
    for (int64_t i = checked; i <= place.position / kPageTokens; ++i) {
      const int64_t page = pages_of(place.sequence)[i];
      if (page < 0 || page >= shape_[0]) fail<InputError>("page ", page, " is outside the cache");
    }
    previous = place;
  }
}

void PagedCache::read_head(CachedAttention::Operand operand, int64_t row, int64_t head, float* out) const {
  const auto row_of = [&](size_t index) {
    return static_cast<const float*>(operands_[index].data) + row * operands_[index].type->shape[1];
  };
  const float* const x = row_of(operand) + attrs_.first_columns[operand] + head * head_size();
  std::copy_n(x, head_size(), out);
  if (operand == CachedAttention::kValues || operands_.size() <= CachedAttention::kCosines) return;

  const int64_t pairs = operands_[CachedAttention::kCosines].type->shape[1];
  const float* const cosines = row_of(CachedAttention::kCosines);
  const float* const sines = row_of(CachedAttention::kSines);
  const int64_t step = attrs_.rotates_neighbours ? 2 : 1;
  const int64_t gap = attrs_.rotates_neighbours ? 1 : pairs;
  for (int64_t i = 0; i < pairs; ++i) {
    const float first = x[i * step];
    const float second = x[i * step + gap];
    out[i * step] = first * cosines[i] - second * sines[i];
    out[i * step + gap] = first * sines[i] + second * cosines[i];
  }
}

}  // namespace hr::ir
