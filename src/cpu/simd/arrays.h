// The inner loops over plain arrays and their rows: element-wise work, conversions, reductions and copies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/isa.h"
#include "cpu/simd/post_ops.h"
#include "cpu/simd/sequences.h"
#include "headrace/tensor.h"
#include "ir/attributes.h"
#include "ir/reference.h"

namespace hr::cpu {

/// A run of a formula's instructions that takes one pass. Each operation still rounds on its own.
enum class Superinstruction : uint8_t {
  kNone,
  kMulAdd,                 // a * b + c
  kSubMul,                 // (a - b) * c
  kQuantise,               // clamp(round(a / b)), which replaces NaN, as does the next
  kQuantiseWithZeroPoint,  // clamp(round(a / b) + c)
};

/// A copy of [rows][columns] elements. Strides count elements, and the target's columns are adjacent.
struct Grid {
  int64_t rows, columns;
  int64_t source_row_stride, source_column_stride, target_row_stride;
};

/// Some rows of the operands of a kColumnSums.
struct ColumnSumsBlock {
  const float* a;
  const float* b;
  const float* a_centre;
  const float* b_centre;
  int64_t rows, columns;
};

/// Part of a kUpdate. Either moment may be null.
struct UpdateBlock {
  float* weights;
  float* first_moment;
  float* second_moment;
  const float* gradient;
  int64_t count;
  float scale;
};

/// clamp(round((x * factor + term) / scale) + zero_point), in which each operation rounds on its own.
struct ByteRounding {
  /// One for each value. Either may be null.
  const float* factors;
  const float* terms;
  float scale, zero_point;
  /// Within those of uint8. A NaN becomes the lower one.
  ir::Bounds bounds;
};

/// Some rows of a kForest that has masks.
struct MaskedTreesBlock {
  /// The vectors of rows that go through the trees together.
  static constexpr int64_t kVectors = 4;

  std::span<const ir::Operand> operands;
  const float* x;
  /// At most `kVectors` times the lanes of a vector.
  int64_t rows;
  int64_t features, targets;
  /// Has room for that most of keys in each column, and of sums for each target.
  std::byte* scratch;
  float* out;
};

/// Some rows of a kDistances.
struct DistancesBlock {
  const float* x;
  const float* points;
  int64_t rows, depth, count;
  float* out;
};

struct ArrayLoops {
  /// The floats in a vector.
  int64_t lanes;

  /// Both read three operands, so those that the operation ignores must still be readable.
  void (*instruction)(const ir::Formula::Instruction& step, const float* const* operands, int64_t count,
                      float* out);
  void (*superinstruction)(Superinstruction kind, ir::Bounds bounds, const float* const* operands,
                           int64_t count, float* out);

  /// Both say whether they serve the type. `from_floats` needs values that are within its range, or NaN.
  bool (*to_floats)(DType from, const void* x, int64_t count, float* out);
  bool (*from_floats)(const float* x, int64_t count, DType to, void* out);
  void (*round_to_bytes)(const ByteRounding& how, const float* x, int64_t count, uint8_t* out);
  void (*rescale)(const RescaleBlock& block);
  /// out[i] = table[x[i]], for `count` bytes in each of `rows` rows, which are `stride` apart in both.
  void (*look_up)(const uint8_t* table, const uint8_t* x, int64_t rows, int64_t stride, int64_t count,
                  uint8_t* out);
  /// out[i] = table[a[i]][b[i]]
  void (*look_up_pairs)(const uint8_t* table, const uint8_t* a, const uint8_t* b, int64_t count,
                        uint8_t* out);

  void (*softmax)(const float* x, int64_t rows, int64_t count, float* out);
  void (*log_softmax)(const float* x, int64_t rows, int64_t count, float* out);
  void (*layer_norm)(const float* x, int64_t rows, int64_t count, const float* scale, const float* shift,
                     ir::Norm norm, float* out);
  /// out[r] combines x[r][0 .. count)
  void (*reduce_rows)(ir::Reduction::Kind kind, const float* x, int64_t rows, int64_t count, float* out);
  /// out[c] combines x[i * stride + c] for each i below `count`
  void (*reduce_columns)(ir::Reduction::Kind kind, const float* x, int64_t count, int64_t stride,
                         int64_t columns, float* out);
  /// The same for sums of bytes, which are then divided.
  void (*sum_byte_columns)(const uint8_t* x, int64_t count, int64_t stride, int64_t columns, float divisor,
                           float* out);

  void (*small_product)(const SmallProduct& product);
  void (*small_product_of_halves)(const SmallProductOf<uint16_t>& product);
  /// The same sums, where each column of `right` is one run of memory, `right_stride` from the next. It has
  /// no panels and does not accumulate. It does only as many columns as suit it, and gives their number.
  int64_t (*small_product_by_columns)(const SmallProduct& product);
  /// Turns rows of products into softmax weights, of which the largest is 1. Gives each row's largest score,
  /// and the sum of its weights.
  void (*attention_weights)(const ScoreBlock& block, float* maxima, float* sums);
  /// Says whether all of `out` is finite.
  bool (*scale_row)(const float* x, int64_t count, float factor, float* out);
  /// Each gives the next hidden state.
  void (*tanh_cell)(const CellUnits& units);
  void (*lstm_cell)(const CellUnits& units);
  void (*gru_cell)(const CellUnits& units);
  /// For a GRU that resets first: replaces the reset gate's products by the hidden state, once it is reset.
  void (*gru_reset)(const CellUnits& units);

  /// Copies a grid of four-byte elements whose source has a row stride of 1. They may be misaligned.
  void (*transpose)(const void* source, const Grid& grid, void* target);

  void (*masked_trees)(const MaskedTreesBlock& block);
  void (*distances)(const DistancesBlock& block);

  /// Adds the block's share to `out`.
  void (*column_sums)(const ColumnSumsBlock& block, float* out);
  /// Elements `first` to `first + count` of a kNoise.
  void (*noise)(const std::array<uint32_t, 2>& keys, int64_t first, int64_t count, float* out);
  /// Says whether all of it was finite.
  bool (*update)(const UpdateBlock& block, const ir::Coefficients& coefficients);
};

/// Null if this build or this processor lacks `isa`.
const ArrayLoops* array_loops(Isa isa);

}  // namespace hr::cpu
