#include "cpu/kernels/attention_block.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "base/interrupt.h"
#include "cpu/kernels/prefetch.h"

namespace hr::cpu {
namespace {

using ir::Attention;

// The rows that go through both products and the softmax together.
constexpr int64_t kPassRows = SmallProduct::kMaxRows;
// The extra line keeps the rows in different sets of the cache.
constexpr int64_t kScoreStride = kTileKeys + kLineFloats;
// With few rows, so many values are used at once, and as many keys or values are fetched ahead.
constexpr int64_t kKeysAhead = 32;
constexpr int64_t kMaxRegions = int64_t{1} << Attention::kMaxBorders;

struct StridedMatrix {
  const float* data;
  int64_t rows, columns, row_stride, column_stride;
};

// A copy of a fixed size needs no call.
void copy_floats(const float* from, int64_t count, float* to) {
  int64_t done = 0;
  for (; done + kLineFloats <= count; done += kLineFloats)
    std::memcpy(to + done, from + done, kLineFloats * sizeof(float));
  for (; done < count; ++done) to[done] = from[done];
}

// Cuts the columns into panels of `width`, and fills the last one with zeros.
void pack_matrix(const Simd& simd, const StridedMatrix& matrix, int64_t width, int64_t panel_stride,
                 float* panel) {
  for (int64_t first = 0; first < matrix.columns; first += width) {
    const float* const source = matrix.data + first * matrix.column_stride;
    const int64_t count = std::min(width, matrix.columns - first);
    if (count < width) std::fill_n(panel, width * matrix.rows, 0.0F);
    if (matrix.column_stride == 1) {
      for (int64_t row = 0; row < matrix.rows; ++row)
        copy_floats(source + row * matrix.row_stride, count, panel + row * width);
    } else if (matrix.row_stride == 1) {
      simd.arrays.transpose(source, {matrix.rows, count, 1, matrix.column_stride, width}, panel);
    } else {
      for (int64_t row = 0; row < matrix.rows; ++row) {
        for (int64_t column = 0; column < count; ++column)
          panel[row * width + column] = source[row * matrix.row_stride + column * matrix.column_stride];
      }
    }
    panel += panel_stride;
  }
}

// Infinite if there is a NaN.
float largest_of(const Simd& simd, const float* x, int64_t count) {
  float largest = 0;
  simd.arrays.reduce_rows(ir::Reduction::kMax, x, 1, count, &largest);
  return std::isnan(largest) ? INFINITY : largest;
}

float magnitude_of(const Simd& simd, const float* x, int64_t count) {
  float least = 0;
  simd.arrays.reduce_rows(ir::Reduction::kMin, x, 1, count, &least);
  return std::max(largest_of(simd, x, count), -least);
}

// The weight of a score, relative to that of the largest.
float relative_weight(float score, float largest) { return score == largest ? 1 : std::exp(score - largest); }

}  // namespace

// What decides whether the keys of a region can matter. A thread keeps it after the scratch's key.
struct AttentionBlock::GroupBounds {
  float largest_bias[kMaxRegions];
  // It is found when it is first needed, and is infinite if a value is not finite.
  std::optional<float> key_magnitude;
};

int64_t lay_out_attention_scratch(AttentionParams& p, int64_t panel_width) {
  int64_t end = ScratchKey::kBytes / kFloatBytes + kLineFloats;
  const auto take = [&](int64_t floats) { return std::exchange(end, end + round_up(floats, kLineFloats)); };
  const int64_t tile_keys = round_up(std::min(p.keys, kTileKeys), panel_width);
  p.queries_offset = take(p.max_block_rows * p.depth);
  p.keys_offset = take(tile_keys * p.depth);
  p.values_offset = take(tile_keys * round_up(p.width, panel_width));
  p.scores_offset = take(kPassRows * kScoreStride);
  // Rows of the bias, and then of the mask.
  p.regions_offset = take(2 * kPassRows * kTileKeys);
  p.partials_offset = take(2 * p.partial_floats());
  return end;
}

AttentionBlock::AttentionBlock(const KernelJob& job, int64_t group, int64_t first_row, int64_t rows,
                               std::byte* scratch)
    : job_(job),
      p_(job.params<AttentionParams>()),
      attrs_(job.node.get<Attention>()),
      group_(group),
      first_row_(first_row),
      row_count_(rows),
      panel_width_(job.simd.float_product.packing.width),
      has_few_rows_(rows <= kPassRows),
      prefetches_next_group_(rows == p_.keys && rows == p_.rows && p_.group_size == 1 &&
                             p_.k.row_stride == 1),
      scratch_(scratch),
      query_matrix_(job.in(0) + attrs_.q.offset + p_.q.groups.offset_of(group)),
      key_matrix_(job.in(1) + attrs_.k.offset + p_.k.groups.offset_of(group)),
      value_matrix_(job.in(2) + attrs_.v.offset + p_.v.groups.offset_of(group)),
      total_(p_, scratch_at(p_.partials_offset)) {
  const auto start_of = [&]<class T>(T, bool is_given, size_t operand, const AttentionLayout& layout) {
    return is_given ? job.in<T>(operand) + layout.groups.offset_of(group) : nullptr;
  };
  const bool has_borders = attrs_.borders != Attention::kNoBorders;
  const float* const bias = start_of(float{}, attrs_.has_bias, Attention::bias_operand(), p_.bias);
  const uint8_t* const mask = start_of(uint8_t{}, attrs_.has_mask, attrs_.mask_operand(), p_.mask);
  const int64_t* const borders = start_of(int64_t{}, has_borders, attrs_.borders_operand(), p_.borders);
  const float* const sinks = start_of(float{}, attrs_.has_sink, attrs_.sink_operand(), p_.sink);
  float* const out = job.out() + p_.out.groups.offset_of(group);

  int64_t query = first_row / p_.group_size;
  int64_t head = first_row % p_.group_size;
  const auto row_in = [&](auto* start, const AttentionLayout& layout, int64_t row) {
    return start != nullptr ? start + head * layout.head_stride + row * layout.row_stride : nullptr;
  };
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t bias_row = attrs_.borders == Attention::kRegions ? 0 : query;
    Row& row = rows_[i];
    row = {.keys = {0, p_.keys},
           .bias = row_in(bias, p_.bias, bias_row),
           .mask = row_in(mask, p_.mask, bias_row),
           .borders = row_in(borders, p_.borders, query),
           .sink = sinks != nullptr ? *row_in(sinks, p_.sink, query) : 0,
           .out = row_in(out, p_.out, query)};
    if (attrs_.borders == Attention::kSpan) row.keys = row.keys.within({row.borders[0], row.borders[1]});
    keys_.cover(row.keys);
    copy_floats(row_in(query_matrix_, p_.q, query), p_.depth, scratch_at(p_.queries_offset + i * p_.depth));
    ++head;
    if (head < p_.group_size) continue;
    head = 0;
    ++query;
  }
}

void AttentionBlock::run() {
  if (attrs_.borders != Attention::kRegions) {
    attend_to_all();
  } else if (!attend_to_live_regions()) {
    see_all_keys();
    attend_to_all();
  }
  finish();
}

void AttentionBlock::attend_to_all() {
  const PartialAttention partial(p_, scratch_at(p_.partials_offset + p_.partial_floats()));
  has_total_ = false;
  for (int64_t tile = keys_.first / kTileKeys; sees(tile); ++tile) {
    attend_to(tile, has_total_ ? partial : total_);
    if (has_total_) merge(partial);
    has_total_ = true;
  }
  if (!has_total_) clear(total_, 0, row_count_);
  has_total_ = true;
}

// One tile.

void AttentionBlock::clear(const PartialAttention& partial, int64_t first_row, int64_t rows) const {
  std::fill_n(partial.values + first_row * p_.width, rows * p_.width, 0.0F);
  std::fill_n(partial.maxima + first_row, rows, -INFINITY);
  std::fill_n(partial.sums + first_row, rows, 0.0F);
}

void AttentionBlock::pack_keys(KeyRange keys, float* packed) const {
  const int64_t key_stride = attrs_.k.strides.back();
  const StridedMatrix matrix = {key_matrix_ + keys.first * key_stride, p_.depth, keys.size(), p_.k.row_stride,
                                key_stride};
  pack_matrix(job_.simd, matrix, panel_width_, panel_width_ * p_.depth, packed);
}

void AttentionBlock::pack_values(KeyRange keys, float* packed) const {
  const StridedMatrix matrix = {value_matrix_ + keys.first * p_.v.row_stride, keys.size(), p_.width,
                                p_.v.row_stride, 1};
  pack_matrix(job_.simd, matrix, panel_width_, panel_width_ * std::min(p_.keys, kTileKeys), packed);
}

// Calls `visit(region, keys)` for each run of `keys` that lies in one region.
template <class Visit>
void AttentionBlock::for_each_region(const Row& row, KeyRange keys, const Visit& visit) const {
  while (!keys.is_empty()) {
    int64_t region = 0;
    int64_t end = keys.end;
    for (int64_t i = 0; i < p_.border_count; ++i) {
      if (row.borders[i] <= keys.first) continue;
      region |= int64_t{1} << i;
      end = std::min(end, row.borders[i]);
    }
    visit(region, KeyRange{keys.first, end});
    keys.first = end;
  }
}

// Its keys count from the tile's start.
ScoreRow AttentionBlock::score_row(int64_t index, KeyRange tile) const {
  const Row& row = rows_[index];
  KeyRange keys = row.keys.within(tile);
  if (keys.is_empty()) keys = {tile.first, tile.first};
  ScoreRow result = {.first = keys.first - tile.first,
                     .end = keys.end - tile.first,
                     .bias = row.bias != nullptr ? row.bias + tile.first : nullptr,
                     .mask = row.mask != nullptr ? row.mask + tile.first : nullptr};
  if (attrs_.borders != Attention::kRegions) return result;

  float* const bias = scratch_at(p_.regions_offset + index % kPassRows * kTileKeys);
  auto* const mask = reinterpret_cast<uint8_t*>(bias + kPassRows * kTileKeys);
  for_each_region(row, keys, [&](int64_t region, KeyRange run) {
    const int64_t at = run.first - tile.first;
    std::copy_n(result.bias + region * p_.bias.row_stride + at, run.size(), bias + at);
    if (attrs_.has_mask) std::copy_n(result.mask + region * p_.mask.row_stride + at, run.size(), mask + at);
  });
  result.bias = bias;
  if (attrs_.has_mask) result.mask = mask;
  return result;
}

// Here and below, `keys` count from the tile's start.
void AttentionBlock::multiply_by_keys(int64_t first_row, int64_t rows, int64_t tile_start,
                                      KeyRange keys) const {
  int64_t first = keys.first / panel_width_ * panel_width_;
  SmallProduct product = {.left = scratch_at(p_.queries_offset + first_row * p_.depth),
                          .left_stride = p_.depth,
                          .rows = rows,
                          .depth = p_.depth,
                          .panel_width = panel_width_,
                          .panel_stride = panel_width_ * p_.depth,
                          .out = scratch_at(p_.scores_offset + first),
                          .out_stride = kScoreStride};
  if (has_few_rows_ && p_.k.row_stride == 1) {
    const int64_t key_stride = attrs_.k.strides.back();
    product.right = key_matrix_ + (tile_start + first) * key_stride;
    product.right_stride = key_stride;
    product.columns = (keys.end - first) / panel_width_ * panel_width_;
    product.prefetch_distance = kKeysAhead * key_stride;
    first += job_.simd.arrays.small_product_by_columns(product) / panel_width_ * panel_width_;
    if (first == keys.end) return;
  }
  float* const packed = scratch_at(p_.keys_offset + first * p_.depth);
  if (has_few_rows_) pack_keys({tile_start + first, tile_start + keys.end}, packed);
  product.right = packed;
  product.right_stride = panel_width_;
  // Whole vectors spare the kernel its masks.
  product.columns = round_up(keys.end - first, std::min(panel_width_, kLineFloats));
  product.out = scratch_at(p_.scores_offset + first);
  product.prefetch_distance = 0;
  job_.simd.arrays.small_product(product);
}

void AttentionBlock::multiply_by_values(int64_t rows, int64_t tile_start, KeyRange keys, float* out) const {
  SmallProduct product = {.left = scratch_at(p_.scores_offset + keys.first),
                          .left_stride = kScoreStride,
                          .rows = rows,
                          .depth = keys.size(),
                          .right = scratch_at(p_.values_offset + keys.first * panel_width_),
                          .right_stride = panel_width_,
                          .panel_width = panel_width_,
                          .panel_stride = panel_width_ * std::min(p_.keys, kTileKeys),
                          .columns = p_.width,
                          .out = out,
                          .out_stride = p_.width};
  if (!has_few_rows_) return job_.simd.arrays.small_product(product);
  product.right_stride = p_.v.row_stride;
  product.panel_stride = panel_width_;
  product.prefetch_distance = kKeysAhead * p_.v.row_stride;
  for (int64_t first = keys.first; first < keys.end; first += kKeysAhead) {
    product.left = scratch_at(p_.scores_offset + first);
    product.depth = std::min(kKeysAhead, keys.end - first);
    product.right = value_matrix_ + (tile_start + first) * p_.v.row_stride;
    job_.simd.arrays.small_product(product);
    product.accumulates = true;
  }
}

// Only a block of one row is damped.
void AttentionBlock::damp(KeyRange keys, const PartialAttention& partial) const {
  float* const weights = scratch_at(p_.scores_offset + keys.first);
  if (damping_ > 0) {
    job_.simd.arrays.scale_row(weights, keys.size(), damping_, weights);
    return;
  }
  std::fill_n(weights, keys.size(), 0.0F);
  clear(partial, 0, 1);
}

// A short sequence does little with each line that it reads, and its lines are far apart.
void AttentionBlock::prefetch_next_group(int64_t first_row, int64_t rows) const {
  const auto prefetch_rows = [&](const float* matrix, int64_t stride, int64_t count) {
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      for (int64_t i = 0; i < count; i += kLineFloats) fetch_to_l1(matrix + row * stride + i);
    }
  };
  // The next group is nearly always one step along the innermost batch axis.
  prefetch_rows(query_matrix_ + p_.q.groups.run_stride(), p_.q.row_stride, p_.depth);
  prefetch_rows(key_matrix_ + p_.k.groups.run_stride(), attrs_.k.strides.back(), p_.depth);
  prefetch_rows(value_matrix_ + p_.v.groups.run_stride(), p_.v.row_stride, p_.width);
  prefetch_rows(rows_[0].out, p_.out.row_stride, p_.width);
}

void AttentionBlock::attend_to(int64_t tile, const PartialAttention& partial) const {
  const int64_t start = tile * kTileKeys;
  const KeyRange seen = keys_of(tile);
  poll_after(row_count_ * seen.size() * (p_.depth + p_.width) / 8);
  if (!has_few_rows_) {
    const int64_t first_panel = seen.first / panel_width_ * panel_width_;
    pack_keys({first_panel, seen.end}, scratch_at(p_.keys_offset + (first_panel - start) * p_.depth));
    pack_values(seen, scratch_at(p_.values_offset + (seen.first - start) * panel_width_));
  }
  for (int64_t first_row = 0; first_row < row_count_; first_row += kPassRows) {
    const int64_t rows = std::min(kPassRows, row_count_ - first_row);
    ScoreRow score_rows[kPassRows];
    KeyRange keys = {0, 0};
    for (int64_t i = 0; i < rows; ++i) {
      score_rows[i] = score_row(first_row + i, {start, start + kTileKeys});
      keys.cover({score_rows[i].first, score_rows[i].end});
    }
    if (keys.is_empty()) {
      clear(partial, first_row, rows);
      continue;
    }
    if (prefetches_next_group_) prefetch_next_group(first_row, rows);
    multiply_by_keys(first_row, rows, start, keys);
    const ScoreBlock block = {.scores = scratch_at(p_.scores_offset),
                              .stride = kScoreStride,
                              .rows = score_rows,
                              .row_count = rows,
                              .first = keys.first,
                              .end = keys.end,
                              .scale = attrs_.scale,
                              .cap = attrs_.cap};
    job_.simd.arrays.attention_weights(block, partial.maxima + first_row, partial.sums + first_row);
    if (damping_ != 1) damp(keys, partial);
    multiply_by_values(rows, start, keys, partial.values + first_row * p_.width);
  }
}

// From tiles to the result.

void AttentionBlock::merge(const PartialAttention& partial) {
  if (!has_total_) clear(total_, 0, row_count_);
  has_total_ = true;
  for (int64_t row = 0; row < row_count_; ++row) {
    const float largest = std::max(total_.maxima[row], partial.maxima[row]);
    const float factors[] = {relative_weight(total_.maxima[row], largest),
                             relative_weight(partial.maxima[row], largest)};
    float* const values = total_.values + row * p_.width;
    const float* const terms[] = {values, partial.values + row * p_.width};
    job_.simd.windows.weighted_sum(terms, factors, 2, p_.width, /*accumulates=*/false, values);
    total_.sums[row] = total_.sums[row] * factors[0] + partial.sums[row] * factors[1];
    total_.maxima[row] = largest;
  }
}

// Says whether it is final. A row that is not finite may be wrongly so.
bool AttentionBlock::write_row(int64_t index) const {
  const Row& row = rows_[index];
  float sum = total_.sums[index];
  float factor = 1;
  if (attrs_.has_sink) {
    const float largest = std::max(total_.maxima[index], row.sink);
    factor = relative_weight(total_.maxima[index], largest);
    sum = sum * factor + (row.sink == -INFINITY ? 0 : std::exp(row.sink - largest));
  }
  if (sum == 0 && attrs_.zeroes == Attention::kMaskedRows) {
    std::fill_n(row.out, p_.width, 0.0F);
    return true;
  }
  const bool zeroes_weights = attrs_.zeroes == Attention::kNanWeights;
  factor = zeroes_weights && (sum == 0 || damping_ == 0) ? 0 : factor / sum / damping_;
  const bool is_finite =
      job_.simd.arrays.scale_row(total_.values + index * p_.width, p_.width, factor, row.out);
  return is_finite || (!(sum > 0) && !zeroes_weights);
}

void AttentionBlock::finish() {
  if (!has_total_) clear(total_, 0, row_count_);
  // Doing a row again overwrites the scratch, so that comes last.
  std::array<bool, kMaxAttentionRows> is_final;
  std::array<bool, kMaxAttentionRows> has_nan_weights;
  for (int64_t row = 0; row < row_count_; ++row) {
    is_final[row] = write_row(row);
    has_nan_weights[row] = std::isnan(total_.sums[row]);
  }
  for (int64_t row = 0; row < row_count_; ++row) {
    if (!is_final[row]) redo_row(row, has_nan_weights[row]);
  }
}

void AttentionBlock::redo_row(int64_t row, bool has_nan_weights) const {
  AttentionBlock alone(job_, group_, first_row_ + row, 1, scratch_);
  const auto succeeds_with = [&](float damping) {
    alone.damping_ = damping;
    alone.attend_to_all();
    return alone.write_row(0);
  };
  // It may have met a NaN among the values that only its neighbours see.
  if (succeeds_with(has_nan_weights ? 0 : 1) || has_nan_weights) return;
  // Dividing last is less work, but the sum of huge values can overflow where their mean does not.
  succeeds_with(1 / static_cast<float>(std::bit_ceil(static_cast<uint64_t>(2 * p_.keys))));
}

// Skipping regions.

AttentionBlock::GroupBounds& AttentionBlock::group_bounds() const {
  static_assert(sizeof(GroupBounds) <= kLineFloats * kFloatBytes);
  auto& bounds = *reinterpret_cast<GroupBounds*>(scratch_ + ScratchKey::kBytes);
  if (ScratchKey::get(scratch_) == group_) return bounds;
  ScratchKey::set(scratch_, group_);
  bounds = {};
  std::ranges::fill(bounds.largest_bias, -INFINITY);
  const float* const bias = job_.in(Attention::bias_operand()) + p_.bias.groups.offset_of(group_);
  for (int64_t head = 0; head < (p_.bias.head_stride != 0 ? p_.group_size : 1); ++head) {
    for (int64_t region = 0; region < int64_t{1} << p_.border_count; ++region) {
      const float* const row = bias + head * p_.bias.head_stride + region * p_.bias.row_stride;
      bounds.largest_bias[region] =
          std::max(bounds.largest_bias[region], largest_of(job_.simd, row, p_.keys));
    }
  }
  return bounds;
}

// No score is larger before its bias. Infinite if a query, a key or a value is not finite.
float AttentionBlock::bound_scores() const {
  std::optional<float>& key_magnitude = group_bounds().key_magnitude;
  if (!key_magnitude) {
    float largest = 0;
    float* const packed = scratch_at(p_.keys_offset);
    for (int64_t first = 0; first < p_.keys; first += panel_width_) {
      pack_keys({first, std::min(first + panel_width_, p_.keys)}, packed);
      largest = std::max(largest, magnitude_of(job_.simd, packed, panel_width_ * p_.depth));
    }
    for (int64_t key = 0; key < p_.keys; ++key) {
      const float* const value = value_matrix_ + key * p_.v.row_stride;
      if (!job_.simd.arrays.scale_row(value, p_.width, 1, scratch_at(p_.values_offset))) largest = INFINITY;
    }
    key_magnitude = largest;
  }
  const float query_magnitude = magnitude_of(job_.simd, scratch_at(p_.queries_offset), row_count_ * p_.depth);
  // Twice the bound leaves room for rounding.
  const float product = 2 * static_cast<float>(p_.depth) * query_magnitude * *key_magnitude;
  if (!std::isfinite(product)) return INFINITY;
  return std::abs(attrs_.cap != 0 ? attrs_.cap : attrs_.scale * product);
}

// Leaves out the regions whose bias is far below another's, and says whether that gave the result that the
// graph defines. It does not if they hold a NaN, or for a query whose own keys are all masked as well.
bool AttentionBlock::attend_to_live_regions() {
  // A score that is this far below the largest has a weight of 0 in float32.
  constexpr float kNegligible = 104;
  const GroupBounds& bounds = group_bounds();
  const float least_live_bias = std::ranges::max(bounds.largest_bias) - 2 * kNegligible;
  float largest_skipped_bias = -INFINITY;
  bool skips_any = false;
  keys_ = {0, 0};
  for (Row& row : std::span(rows_).first(row_count_)) {
    row.keys = {0, 0};
    for_each_region(row, {0, p_.keys}, [&](int64_t region, KeyRange run) {
      const float bias = bounds.largest_bias[region];
      if (bias >= least_live_bias) {
        row.keys.cover(run);
      } else {
        largest_skipped_bias = std::max(largest_skipped_bias, bias);
      }
    });
    keys_.cover(row.keys);
    skips_any = skips_any || row.keys.size() < p_.keys;
  }
  const float largest_score = skips_any ? bound_scores() : INFINITY;
  if (largest_score == INFINITY) return false;

  attend_to_all();
  const float ceiling = largest_skipped_bias + largest_score;
  const auto is_clear = [&](float maximum) {
    return ceiling == -INFINITY || maximum - ceiling > kNegligible;
  };
  return std::all_of(total_.maxima, total_.maxima + row_count_, is_clear);
}

void AttentionBlock::see_all_keys() {
  keys_ = {0, p_.keys};
  for (Row& row : std::span(rows_).first(row_count_)) row.keys = keys_;
}

}  // namespace hr::cpu
