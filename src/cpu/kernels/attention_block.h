// Attention for a block of queries, one tile of keys at a time, so that scores never leave the cache. The
// heads that share keys are rows of one block, and read them once.
//
// Tiles start at fixed keys. Each gets a softmax of its own, and these are merged in order. So a query's
// result does not depend on the other queries, nor on which thread took which tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/kernels/family.h"
#include "cpu/kernels/strided_layout.h"

namespace hr::cpu {

inline constexpr int64_t kTileKeys = 256;
/// Packing a tile costs about as much as two rows do.
inline constexpr int64_t kMaxAttentionRows = 40 * SmallProduct::kMaxRows;

/// Where an operand or the result has its rows. A group is the heads that share keys.
struct AttentionLayout {
  StridedLayout groups;
  int64_t head_stride, row_stride;
};

struct AttentionParams {
  AttentionLayout q, k, v, bias, mask, borders, sink, out;
  int64_t group_size, depth, keys, width, border_count;
  /// Of a group. They go query by query, and within that head by head.
  int64_t rows;
  /// For each group.
  int64_t blocks;
  int64_t max_block_rows;
  /// The threads share the tiles of a block, and keep each one's partial result until all are done.
  bool shares_tiles;
  /// In floats from the start of the scratch.
  int64_t queries_offset, keys_offset, values_offset, scores_offset, regions_offset, partials_offset;

  int64_t tiles() const { return ceil_div(keys, kTileKeys); }
  /// Of a PartialAttention.
  int64_t partial_floats() const { return round_up(max_block_rows * (width + 2), kLineFloats); }
};

/// Sets the offsets, and gives the floats up to the end of a block's own two partial results.
int64_t lay_out_attention_scratch(AttentionParams& p, int64_t panel_width);

/// For each row of a block, over some keys: the values times their weights, the largest score, and the sum of
/// the weights, which are relative to that score's.
struct PartialAttention {
  PartialAttention(const AttentionParams& p, float* memory)
      : values(memory), maxima(values + p.max_block_rows * p.width), sums(maxima + p.max_block_rows) {}

  float* values;
  float* maxima;
  float* sums;
};

struct KeyRange {
  int64_t first, end;

  bool is_empty() const { return first >= end; }
  int64_t size() const { return end - first; }
  KeyRange within(KeyRange other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
  /// Grows to cover `other` too.
  void cover(KeyRange other) {
    if (other.is_empty()) return;
    *this = is_empty() ? other : KeyRange{std::min(first, other.first), std::max(end, other.end)};
  }
};

class AttentionBlock {
 public:
  /// With regions, the scratch's key must have been cleared for this run.
  AttentionBlock(const KernelJob& job, int64_t group, int64_t first_row, int64_t rows, std::byte* scratch);

  /// Writes its rows of the result.
  void run();

  // The same in steps, for threads that share the tiles.

  /// Whether any row sees any key of it. The others are left out.
  bool sees(int64_t tile) const { return !keys_of(tile).is_empty(); }
  void attend_to(int64_t tile, const PartialAttention& partial) const;
  /// Takes the tiles in order.
  void merge(const PartialAttention& partial);
  void finish();

 private:
  struct Row {
    KeyRange keys;
    const float* bias;
    const uint8_t* mask;
    const int64_t* borders;
    float sink;
    float* out;
  };
  struct GroupBounds;

  float* scratch_at(int64_t offset) const { return reinterpret_cast<float*>(scratch_) + offset; }
  KeyRange keys_of(int64_t tile) const { return keys_.within({tile * kTileKeys, (tile + 1) * kTileKeys}); }

  void attend_to_all();
  void clear(const PartialAttention& partial, int64_t first_row, int64_t rows) const;
  void pack_keys(KeyRange keys, float* packed) const;
  void pack_values(KeyRange keys, float* packed) const;
  ScoreRow score_row(int64_t row, KeyRange tile) const;
  void multiply_by_keys(int64_t first_row, int64_t rows, int64_t tile_start, KeyRange keys) const;
  void multiply_by_values(int64_t rows, int64_t tile_start, KeyRange keys, float* out) const;
  void prefetch_next_group(int64_t first_row, int64_t rows) const;
  void damp(KeyRange keys, const PartialAttention& partial) const;
  bool write_row(int64_t row) const;
  void redo_row(int64_t row, bool has_nan_weights) const;

  template <class Visit>
  void for_each_region(const Row& row, KeyRange keys, const Visit& visit) const;
  GroupBounds& group_bounds() const;
  float bound_scores() const;
  bool attend_to_live_regions();
  void see_all_keys();

  const KernelJob& job_;
  const AttentionParams& p_;
  const ir::Attention& attrs_;
  const int64_t group_, first_row_, row_count_, panel_width_;
  // One pass takes all the rows, so keys and values are read only once, and are not packed ahead.
  const bool has_few_rows_;
  // It is a whole head of self-attention, so its rows stand for keys and values too.
  const bool prefetches_next_group_;
  std::byte* const scratch_;
  const float* const query_matrix_;
  const float* const key_matrix_;
  const float* const value_matrix_;
  const PartialAttention total_;
  bool has_total_ = false;
  // What the weights are multiplied by.
  float damping_ = 1;
  // Those that any row sees.
  KeyRange keys_ = {0, 0};
  std::array<Row, kMaxAttentionRows> rows_;
};

}  // namespace hr::cpu
