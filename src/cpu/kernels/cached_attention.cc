// Attention over a paged cache. The tasks are chosen at each run, since the lengths are data.
//
// As in the general kernel, tiles start at fixed keys, each has a softmax of its own, and they are merged in
// order. So a row's result does not depend on the other rows, on its pages or on the threads.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "base/interrupt.h"
#include "cpu/kernels/attention_block.h"
#include "cpu/kernels/family.h"
#include "ir/paged_cache.h"

namespace hr::cpu {
namespace {

using ir::CachedAttention;
using ir::kPageTokens;

// Up to so many rows, the threads share the tiles of each.
constexpr int64_t kMaxDecodingRows = 8;
// A block's queries stay in L1 beside a page, and its passes share what a tile has brought into L2.
constexpr int64_t kMaxBlockQueries = 96;
constexpr int64_t kCachedScoreStride = kTileKeys + kLineFloats;

struct CachedAttentionParams {
  // A query is one head of one row. A block is neighbouring rows of one sequence, with the heads that share
  // one head of keys.
  int64_t head_size, group_size, max_block_rows;
  bool shares_tiles;
  // In floats, into each thread's scratch.
  int64_t scores_offset, partials_offset, blocks_offset, shared_offset;

  // A partial result is a query's values times their weights, its largest score and its sum of weights.
  int64_t partial_floats(int64_t rows) const {
    return round_up(rows * group_size * (head_size + 2), kLineFloats);
  }
};

struct RowBlock {
  int64_t first_row, rows, first_tile, end_tile;
  // If tiles are shared: the tasks of the blocks before it, and the floats of their partial results.
  int64_t first_task, first_float;

  int64_t tiles() const { return end_tile - first_tile; }
};

std::optional<Kernel> compile_cached_attention(const KernelRequest& request) {
  if (request.node.op != ir::Op::kCachedAttention) return std::nullopt;
  const Shape& cache = request.input(CachedAttention::kCache).shape;
  const int64_t rows = request.node.type.shape[0];
  CachedAttentionParams p = {.head_size = cache[4] / kPageTokens,
                             .group_size = request.node.get<CachedAttention>().heads / cache[2],
                             .shares_tiles = rows <= kMaxDecodingRows && request.threads > 1};
  p.max_block_rows = std::clamp<int64_t>(kMaxBlockQueries / p.group_size, 1, rows);
  p.scores_offset = round_up(p.max_block_rows * p.group_size * p.head_size, kLineFloats);
  p.partials_offset = p.scores_offset + SmallProduct::kMaxRows * kCachedScoreStride;
  p.blocks_offset = p.partials_offset + 2 * p.partial_floats(p.max_block_rows);
  p.shared_offset = p.blocks_offset + round_up(rows * int64_t{sizeof(RowBlock)} / kFloatBytes, kLineFloats);
  // Only the first thread's list of blocks and shared results are used. The others' pages are never touched.
  const int64_t max_tiles =
      ceil_div(request.input(CachedAttention::kPageTable).shape[1] * kPageTokens, kTileKeys);
  const int64_t shared_floats = p.shares_tiles ? rows * cache[2] * max_tiles * p.partial_floats(1) : 0;
  return kernel_with(p, (p.shared_offset + shared_floats) * kFloatBytes);
}

struct PartialQueries {
  PartialQueries(float* memory, int64_t queries, int64_t head_size)
      : values(memory), maxima(values + queries * head_size), sums(maxima + queries) {}

  float* values;
  float* maxima;
  float* sums;
};

// One block with one head of keys. T is float, or the bits of a float16.
template <class T>
class CachedBlock {
 public:
  CachedBlock(const KernelJob& job, const ir::PagedCache& cache, const RowBlock& block, int64_t key_head,
              std::byte* scratch)
      : job_(job),
        p_(job.params<CachedAttentionParams>()),
        attrs_(job.node.get<CachedAttention>()),
        cache_(cache),
        block_(block),
        key_head_(key_head),
        sequence_(cache.places()[block.first_row].sequence),
        queries_(block.rows * p_.group_size),
        scratch_(reinterpret_cast<float*>(scratch)) {}

  PartialQueries partial_at(float* memory) const { return {memory, queries_, p_.head_size}; }

  void run() const {
    const PartialQueries total = partial_at(scratch_ + p_.partials_offset);
    const PartialQueries partial = partial_at(total.values + p_.partial_floats(block_.rows));
    read_queries();
    attend_to(block_.first_tile, total);
    for (int64_t tile = block_.first_tile + 1; tile < block_.end_tile; ++tile) {
      attend_to(tile, partial);
      merge(partial, total);
    }
    write_result(total);
  }

  void read_queries() const {
    for (int64_t i = 0; i < queries_; ++i)
      cache_.read_head(CachedAttention::kQueries, row_of(i), head_of(i), scratch_ + i * p_.head_size);
  }

  void attend_to(int64_t tile, const PartialQueries& partial) const {
    poll_after(queries_ * kTileKeys * p_.head_size / 4);
    for (int64_t first = 0; first < queries_; first += SmallProduct::kMaxRows)
      attend_in_one_pass(tile * kTileKeys, first, std::min(SmallProduct::kMaxRows, queries_ - first),
                         partial);
  }

  void merge(const PartialQueries& partial, const PartialQueries& total) const {
    for (int64_t i = 0; i < queries_; ++i) {
      const float largest = std::max(total.maxima[i], partial.maxima[i]);
      const auto weight_of = [&](float score) { return score == largest ? 1 : std::exp(score - largest); };
      const float factors[] = {weight_of(total.maxima[i]), weight_of(partial.maxima[i])};
      float* const values = total.values + i * p_.head_size;
      const float* const terms[] = {values, partial.values + i * p_.head_size};
      job_.simd.windows.weighted_sum(terms, factors, 2, p_.head_size, /*accumulates=*/false, values);
      total.sums[i] = total.sums[i] * factors[0] + partial.sums[i] * factors[1];
      total.maxima[i] = largest;
    }
  }

  void write_result(const PartialQueries& total) const {
    for (int64_t i = 0; i < queries_; ++i) {
      float* const out = job_.out() + (row_of(i) * attrs_.heads + head_of(i)) * p_.head_size;
      job_.simd.arrays.scale_row(total.values + i * p_.head_size, p_.head_size, 1 / total.sums[i], out);
    }
  }

 private:
  int64_t row_of(int64_t query) const { return block_.first_row + query / p_.group_size; }
  int64_t head_of(int64_t query) const { return key_head_ * p_.group_size + query % p_.group_size; }
  const T* keys_at(int64_t position) const {
    return job_.in<T>(CachedAttention::kCache) + cache_.keys_at(sequence_, position, key_head_);
  }
  const T* values_at(int64_t position) const { return keys_at(position) + kPageTokens * p_.head_size; }

  // Those of the tile that this thread is likely to take after the one at `start`.
  const T* keys_after_tile(int64_t start) const {
    const bool is_last_tile = start / kTileKeys + 1 == block_.end_tile;
    if (!p_.shares_tiles && !is_last_tile) return keys_at(start + kTileKeys);
    const int64_t next_head = std::min(key_head_ + 1, cache_.key_heads() - 1);
    return job_.in<T>(CachedAttention::kCache) + cache_.keys_at(sequence_, start, next_head);
  }

  void multiply(const SmallProductOf<T>& product) const {
    if constexpr (std::is_same_v<T, float>) {
      job_.simd.arrays.small_product(product);
    } else {
      job_.simd.arrays.small_product_of_halves(product);
    }
  }

  // `count` queries from `first` on, with the tile that starts at position `start`.
  void attend_in_one_pass(int64_t start, int64_t first, int64_t count, const PartialQueries& partial) const {
    ScoreRow rows[SmallProduct::kMaxRows] = {};
    KeyRange keys = {0, 0};
    for (int64_t i = 0; i < count; ++i) {
      const ir::PagedCache::Place place = cache_.places()[row_of(first + i)];
      const KeyRange all = {cache_.first_seen_by(place) - start, place.position + 1 - start};
      const KeyRange seen = all.within({0, kTileKeys});
      if (!seen.is_empty()) rows[i] = {.first = seen.first, .end = seen.end};
      keys.cover(seen);
    }
    float* const values = partial.values + first * p_.head_size;
    if (keys.is_empty()) {
      std::fill_n(values, count * p_.head_size, 0.0F);
      std::fill_n(partial.maxima + first, count, -INFINITY);
      std::fill_n(partial.sums + first, count, 0.0F);
      return;
    }
    multiply_by_keys(start, keys, first, count);
    const ScoreBlock scores = {.scores = scratch_ + p_.scores_offset,
                               .stride = kCachedScoreStride,
                               .rows = rows,
                               .row_count = count,
                               .first = keys.first,
                               .end = keys.end,
                               .scale = attrs_.scale,
                               .cap = attrs_.cap};
    job_.simd.arrays.attention_weights(scores, partial.maxima + first, partial.sums + first);
    multiply_by_values(start, keys, /*prefetches=*/first == 0, count, values);
  }

  // Here and below, `keys` count from `start`. A block's first pass meets each page cold, so it fetches the
  // part that it reads next.
  void multiply_by_keys(int64_t start, KeyRange keys, int64_t first, int64_t count) const {
    SmallProductOf<T> product = {.left = scratch_ + first * p_.head_size,
                                 .left_stride = p_.head_size,
                                 .rows = count,
                                 .depth = p_.head_size,
                                 .right_stride = kPageTokens,
                                 .panel_width = kPageTokens,
                                 .out_stride = kCachedScoreStride};
    for (int64_t key = keys.first / kPageTokens * kPageTokens; key < keys.end; key += kPageTokens) {
      const int64_t next = key + kPageTokens;
      product.right = keys_at(start + key);
      // Whole vectors spare the kernel its masks.
      product.columns = std::min(kPageTokens, round_up(keys.end - key, kLineFloats));
      product.out = scratch_ + p_.scores_offset + key;
      const T* const read_next = next < keys.end ? keys_at(start + next) : values_at(start + keys.first);
      product.prefetch_distance = first == 0 ? read_next - product.right : 0;
      multiply(product);
    }
  }

  void multiply_by_values(int64_t start, KeyRange keys, bool prefetches, int64_t count, float* out) const {
    SmallProductOf<T> product = {.left_stride = kCachedScoreStride,
                                 .rows = count,
                                 .right_stride = p_.head_size,
                                 .panel_width = kPageTokens,
                                 .panel_stride = kPageTokens,
                                 .columns = p_.head_size,
                                 .out = out,
                                 .out_stride = p_.head_size};
    for (int64_t key = keys.first; key < keys.end; key += product.depth) {
      const int64_t next = key - key % kPageTokens + kPageTokens;
      product.left = scratch_ + p_.scores_offset + key;
      product.depth = std::min(next, keys.end) - key;
      product.right = values_at(start + key) + key % kPageTokens * p_.head_size;
      const T* const read_next = next < keys.end ? values_at(start + next) : keys_after_tile(start);
      product.prefetch_distance = prefetches ? read_next - product.right : 0;
      multiply(product);
      product.accumulates = true;
    }
  }

  const KernelJob& job_;
  const CachedAttentionParams& p_;
  const CachedAttention& attrs_;
  const ir::PagedCache& cache_;
  const RowBlock& block_;
  const int64_t key_head_, sequence_, queries_;
  // It starts with the queries.
  float* const scratch_;
};

// Gives `head` in the cache's type. `spare` has room for that.
template <class T>
const T* as_cached(const Simd& simd, float* head, int64_t size, float* spare) {
  if constexpr (std::is_same_v<T, float>) {
    return head;
  } else {
    for (int64_t i = 0; i < size; ++i) head[i] = std::clamp(head[i], -ir::kMaxCachedHalf, ir::kMaxCachedHalf);
    if (!simd.arrays.from_floats(head, size, DType::kFloat16, spare))
      convert(DType::kFloat32, head, DType::kFloat16, spare, size);
    return reinterpret_cast<const T*>(spare);
  }
}

// Neighbouring rows share the lines of a head's keys, so threads take different heads where they can.
template <class T>
void write_keys_and_values(const KernelJob& job, const ir::PagedCache& cache) {
  const auto& p = job.params<CachedAttentionParams>();
  const int64_t rows = std::ssize(cache.places());
  T* const memory = const_cast<T*>(job.in<T>(CachedAttention::kCache));
  job.for_ranges(cache.key_heads() * rows, 8 * p.head_size,
                 [&](int64_t begin, int64_t end, std::byte* scratch) {
                   auto* const floats = reinterpret_cast<float*>(scratch);
                   float* const spare = floats + p.partials_offset;
                   for (int64_t i = begin; i < end; ++i) {
                     const int64_t head = i / rows;
                     const auto [sequence, position] = cache.places()[i % rows];
                     if (sequence < 0) continue;
                     const int64_t slot = position % kPageTokens;
                     cache.read_head(CachedAttention::kKeys, i % rows, head, floats);
                     const T* const key = as_cached<T>(job.simd, floats, p.head_size, spare);
                     T* const keys = memory + cache.keys_at(sequence, position, head);
                     for (int64_t k = 0; k < p.head_size; ++k)
                       std::memcpy(keys + k * kPageTokens + slot, key + k, sizeof(T));
                     cache.read_head(CachedAttention::kValues, i % rows, head, floats);
                     T* const values = memory + cache.values_at(sequence, position, head);
                     std::memcpy(values + slot * p.head_size,
                                 as_cached<T>(job.simd, floats, p.head_size, spare), p.head_size * sizeof(T));
                   }
                 });
}

// Also clears the results of the rows that are not used.
std::span<const RowBlock> cut_into_row_blocks(const KernelJob& job, const ir::PagedCache& cache) {
  const auto& p = job.params<CachedAttentionParams>();
  const std::span<const ir::PagedCache::Place> places = cache.places();
  const int64_t columns = job.node.type.shape[1];
  auto* const blocks = reinterpret_cast<RowBlock*>(reinterpret_cast<float*>(job.scratch) + p.blocks_offset);
  size_t count = 0;
  RowBlock block = {};
  for (int64_t row = 0; row < std::ssize(places); row += block.rows) {
    block.first_row = row;
    block.rows = 1;
    if (!places[row].is_used()) {
      std::fill_n(job.out() + row * columns, columns, 0.0F);
      continue;
    }
    const auto follows = [&](int64_t next) {
      return next < std::ssize(places) && places[next].sequence == places[row].sequence &&
             places[next].position == places[next - 1].position + 1;
    };
    while (block.rows < p.max_block_rows && follows(row + block.rows)) ++block.rows;
    block.first_tile = cache.first_seen_by(places[row]) / kTileKeys;
    block.end_tile = places[row + block.rows - 1].position / kTileKeys + 1;
    blocks[count] = block;
    ++count;
    block.first_task += cache.key_heads() * block.tiles();
    block.first_float += cache.key_heads() * block.tiles() * p.partial_floats(block.rows);
  }
  return {blocks, count};
}

template <class T>
void share_cached_tiles(const KernelJob& job, const ir::PagedCache& cache, std::span<const RowBlock> blocks) {
  const auto& p = job.params<CachedAttentionParams>();
  const int64_t heads = cache.key_heads();
  // A block's tasks go tile by tile, and within that head by head, as the heads of a page lie in memory.
  const auto partial_of = [&](const RowBlock& block, int64_t task) {
    float* const shared = reinterpret_cast<float*>(job.scratch) + p.shared_offset;
    return shared + block.first_float + task * p.partial_floats(block.rows);
  };
  job.for_each(
      blocks.back().first_task + heads * blocks.back().tiles(), [&](int64_t index, std::byte* scratch) {
        const RowBlock& block = std::ranges::upper_bound(blocks, index, {}, &RowBlock::first_task)[-1];
        const int64_t task = index - block.first_task;
        const CachedBlock<T> part(job, cache, block, task % heads, scratch);
        const PartialQueries partial = part.partial_at(partial_of(block, task));
        part.read_queries();
        part.attend_to(block.first_tile + task / heads, partial);
        if (block.tiles() == 1) part.write_result(partial);
      });

  const int64_t most_tiles = std::ranges::max(blocks, {}, &RowBlock::tiles).tiles();
  if (most_tiles == 1) return;
  const int64_t cost = most_tiles * p.partial_floats(1);
  job.for_ranges(std::ssize(blocks) * heads, cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t i = begin; i < end; ++i) {
      const RowBlock& block = blocks[i / heads];
      if (block.tiles() == 1) continue;
      const int64_t head = i % heads;
      const CachedBlock<T> part(job, cache, block, head, scratch);
      const PartialQueries total = part.partial_at(partial_of(block, head));
      for (int64_t tile = 1; tile < block.tiles(); ++tile)
        part.merge(part.partial_at(partial_of(block, tile * heads + head)), total);
      part.write_result(total);
    }
  });
}

template <class T>
void attend_with_cache_of(const KernelJob& job) {
  const ir::PagedCache cache(job.node.get<CachedAttention>(), job.inputs);
  cache.check();
  write_keys_and_values<T>(job, cache);
  const std::span<const RowBlock> blocks = cut_into_row_blocks(job, cache);
  if (blocks.empty()) return;
  if (job.params<CachedAttentionParams>().shares_tiles) return share_cached_tiles<T>(job, cache, blocks);
  const int64_t count = std::ssize(blocks);
  job.for_each(cache.key_heads() * count, [&](int64_t task, std::byte* scratch) {
    CachedBlock<T>(job, cache, blocks[task % count], task / count, scratch).run();
  });
}

void launch_cached_attention(const KernelJob& job) {
  if (job.inputs[CachedAttention::kCache].type->dtype == DType::kFloat32) {
    attend_with_cache_of<float>(job);
  } else {
    attend_with_cache_of<uint16_t>(job);
  }
}

}  // namespace

const Family kCachedAttention = {"cached_attention", compile_cached_attention, launch_cached_attention};

}  // namespace hr::cpu
