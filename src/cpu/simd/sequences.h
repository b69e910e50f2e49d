// The arguments of the inner loops of attention and of recurrent cells.
#pragma once

#include <cstdint>

namespace hr::cpu {

/// out[r][c] = the sum over k of left[r][k] * right[k][c]. Strides count elements.
/// `Right` is float, or the bits of a float16.
template <class Right>
struct SmallProductOf {
  static constexpr int64_t kMaxRows = 6;

  const float* left;
  int64_t left_stride, rows, depth;
  /// Its columns are cut into panels, whose width is a power of two and whole vectors. In a plain matrix the
  /// panels are as far apart as they are wide.
  const Right* right;
  int64_t right_stride, panel_width, panel_stride, columns;
  float* out;
  int64_t out_stride;
  /// Adds to `out` instead of replacing it.
  bool accumulates = false;
  /// If not 0, `right` comes from far away, and what lies this much further on is fetched meanwhile.
  int64_t prefetch_distance = 0;
};
using SmallProduct = SmallProductOf<float>;

/// One query of a ScoreBlock.
struct ScoreRow {
  /// The keys that it sees. If there are none, both are 0.
  int64_t first, end;
  /// Either may be null. They are as in ir::Attention.
  const float* bias;
  const uint8_t* mask;
};

/// The products of some queries with some keys.
struct ScoreBlock {
  /// Each row has room for whole vectors.
  float* scores;
  int64_t stride;
  const ScoreRow* rows;
  int64_t row_count;
  /// The keys that any of the rows sees. A row gets weights of 0 for those that it does not see itself.
  int64_t first, end;
  float scale, cap;
};

/// Some neighbouring units of one sequence, at one step of a recurrent cell.
struct CellUnits {
  int64_t count;
  /// The products with the hidden state, and the projected input. Each has a row for each gate.
  float* products;
  const float* input;
  int64_t gate_stride;
  const float* previous;
  /// An LSTM's cell state, which is updated in place.
  float* cell;
  /// If a GRU resets last, what it adds before it does so. Otherwise null.
  const float* reset_bias;
  float* hidden;
};

}  // namespace hr::cpu
