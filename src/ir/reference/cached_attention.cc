#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/element.h"
#include "ir/paged_cache.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

void write_to_cache(const PagedCache& cache, const Operand& memory, int64_t row, int64_t head) {
  const auto [sequence, position] = cache.places()[row];
  const int64_t size = cache.head_size();
  const int64_t slot = position % kPageTokens;
  const float limit = memory.type->dtype == DType::kFloat32 ? INFINITY : kMaxCachedHalf;
  const DType dtype = memory.type->dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat16;
  const auto store = [&](int64_t at, float value) {
    storer<double>(dtype)(const_cast<void*>(memory.data), at, std::clamp(value, -limit, limit));
  };
  std::vector<float> key(size);
  std::vector<float> value(size);
  cache.read_head(CachedAttention::kKeys, row, head, key.data());
  cache.read_head(CachedAttention::kValues, row, head, value.data());
  for (int64_t i = 0; i < size; ++i) {
    store(cache.keys_at(sequence, position, head) + i * kPageTokens + slot, key[i]);
    store(cache.values_at(sequence, position, head) + slot * size + i, value[i]);
  }
}

void attend_from_cache(const CachedAttention& attrs, const PagedCache& cache, const Operand& memory,
                       int64_t row, int64_t head, float* out) {
  const PagedCache::Place place = cache.places()[row];
  const int64_t size = cache.head_size();
  const int64_t key_head = head / (attrs.heads / cache.key_heads());
  const int64_t first = cache.first_seen_by(place);
  const Load<double> read =
      loader<double>(memory.type->dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat16);
  std::vector<float> query(size);
  cache.read_head(CachedAttention::kQueries, row, head, query.data());

  std::vector<double> weights;
  for (int64_t key = first; key <= place.position; ++key) {
    const int64_t at = cache.keys_at(place.sequence, key, key_head) + key % kPageTokens;
    double score = 0;
    for (int64_t i = 0; i < size; ++i) score += query[i] * read(memory.data, at + i * kPageTokens);
    weights.push_back(attrs.cap != 0 ? attrs.cap * std::tanh(score * attrs.scale) : score * attrs.scale);
  }
  const double largest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - largest);
  const double total = std::reduce(weights.begin(), weights.end());
  for (int64_t i = 0; i < size; ++i) {
    double sum = 0;
    for (int64_t key = first; key <= place.position; ++key) {
      const int64_t at = cache.values_at(place.sequence, key, key_head) + key % kPageTokens * size;
      sum += weights[key - first] * read(memory.data, at + i);
    }
    out[i] = static_cast<float>(sum / total);
  }
  poll_after(std::ssize(weights) * size);
}

void cached_attention(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<CachedAttention>();
  const PagedCache cache(attrs, in);
  const Operand& memory = in[CachedAttention::kCache];
  cache.check();
  std::fill_n(static_cast<float*>(out), node.type.size(), 0.0F);
  const int64_t rows = std::ssize(cache.places());
  for (int64_t i = 0; i < rows * cache.key_heads(); ++i) {
    const int64_t row = i / cache.key_heads();
    if (cache.places()[row].is_used()) write_to_cache(cache, memory, row, i % cache.key_heads());
  }
  for (int64_t i = 0; i < rows * attrs.heads; ++i) {
    const int64_t row = i / attrs.heads;
    float* const result = static_cast<float*>(out) + i * cache.head_size();
    if (cache.places()[row].is_used()) attend_from_cache(attrs, cache, memory, row, i % attrs.heads, result);
  }
}

}  // namespace

Form cached_attention_form(Op op) { return op == Op::kCachedAttention ? cached_attention : nullptr; }

}  // namespace hr::ir::reference
