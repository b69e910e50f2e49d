// The inner loops, compiled once for each instruction set. Each runs on one thread and cannot fail;
// how work is cut up and shared is decided outside. Vectors never touch memory past an operand's end.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/isa.h"
#include "ir/attributes.h"

namespace hr::cpu {

/// The rows of a result that the product kernel holds in registers at once.
inline constexpr int64_t kTileRows = 6;
/// The neighbouring pixels that the depthwise kernel holds in registers at once.
inline constexpr int64_t kDepthwisePixels = 8;

/// An ir::Epilogue with its operands. `residual` is laid out like the result, and may be the result.
struct Finish {
  const float* bias;
  const float* residual;
  ir::Bounds bounds;
  ir::Op activation;
};

/// A block of an integer product's sums, and where their ir::Rescale puts them.
struct RescaledBlock {
  const int32_t* sums;
  int64_t rows, columns, sums_stride;
  /// If it is exact, these hold int32.
  const float *scale, *shift;
  /// May be null. It is laid out like the result, and may be the result.
  const void* residual;
  bool is_residual_signed;
  void* out;
  int64_t out_stride;
};

/// Whether they are all below 1/2, as nearly all are. Only such are requantised in an epilogue.
inline bool are_small_factors(const int32_t* multipliers, const int32_t* shifts, int64_t count) {
  bool are_small = true;
  for (int64_t i = 0; i < count; ++i) are_small &= multipliers[i] >= 0 && shifts[i] >= -31 && shifts[i] < 0;
  return are_small;
}

/// out[r][c] = finish(sum over s and k of row(r, s)[k] * weights[s * depth + k][c])
struct ProductBlock {
  /// [tile][segment][kTileRows]: where each segment of each row starts.
  const float* const* rows;
  int64_t row_count, segments, depth;
  /// [panel][segment * depth][panel width]
  const float* weights;
  int64_t columns;
  float* out;
  int64_t out_stride;
  Finish finish;
  /// Added to each of `rows`.
  int64_t row_offset = 0;
  /// With these, `out` only holds one panel's sums until they are rescaled.
  const ir::Epilogue* epilogue = nullptr;
  const RescaledBlock* rescaled = nullptr;
};

/// One row of a depthwise convolution's result.
struct DepthwiseRow {
  /// [tap row][span]: the pixels of the padded input, enough for whole groups of kDepthwisePixels.
  const float* const* pixels;
  int64_t span, tap_rows, tap_columns, stride, dilation;
  /// [tap row][tap column][channel]
  const float* weights;
  int64_t channels, width;
  float* out;
  Finish finish;
  /// Set if the pixels and the result are bytes. The bias, the multipliers and the shifts are then int32.
  const ir::Conv* of_bytes = nullptr;
  const float *multipliers = nullptr, *shifts = nullptr;
};

/// The products of one tile of Winograd's method, for some channels, and where its pixels go.
struct WinogradTile {
  const float* points;
  int64_t point_stride, channels;
  /// Those inside the image.
  int64_t rows, columns;
  float* out;
  int64_t row_stride, column_stride;
  Finish finish;
};

/// Runs of a formula's instructions that take one pass. Each operation still rounds on its own.
enum class Chain : uint8_t {
  kNone,
  kScaleThenShift,  // a * b + c
  kShiftThenScale,  // (a - b) * c
  kQuantise,        // clamp(round(a / b)), which replaces NaN, as does the next
  kQuantiseAround,  // clamp(round(a / b) + c)
};

struct ScoreBlock {
  /// `stride` is whole vectors.
  float* scores;
  int64_t rows, stride, keys;
  float scale;
  /// May be null.
  const float* bias;
  int64_t bias_stride;
  /// May be null. Where it is 0, the score is the bias alone.
  const uint8_t* mask;
  int64_t mask_stride;
};

/// [rows][columns] elements, of any size.
struct Grid {
  int64_t rows, columns;
  /// In elements.
  int64_t source_row_stride, source_column_stride, target_row_stride;
};

/// out[r][c] (+)= the sum over k of pixels[k][first + r] * panel[k][c]
struct OuterBlock {
  const float* const* pixels;
  int64_t count, first, rows;
  /// Its rows are a panel's width apart.
  const float* panel;
  int64_t columns;
  float* out;
  int64_t out_stride;
  bool adds;
};

/// One tap of a kSpread, for a row of pixels: out[i] += x[i] * weights, or x[i] where winners[i] is `tap`.
struct SpreadRow {
  const float *x, *weights, *winners;
  float tap;
  int64_t count, channels;
  float* out;
  int64_t out_stride;
};

/// Part of a kUpdate. Either moment may be null.
struct UpdateBlock {
  float *weights, *first, *second;
  const float* gradient;
  int64_t count;
  float scale;
};

struct TrainingSimd {
  void (*outer)(const OuterBlock& block);
  /// out[t][c] += the sum over k of pixels[k][t][c] * gradient[k][c]
  void (*correlate)(const float* const* pixels, int64_t taps, const float* gradient, int64_t count,
                    int64_t channels, float* out);
  /// Adds some rows' share of a kColumnSums to `out`.
  void (*column_sums)(const std::array<const float*, 4>& operands, int64_t rows, int64_t columns, float* out);
  void (*winners)(const float* const* taps, int64_t tap_count, int64_t channels, float* out);
  void (*spread)(const SpreadRow& row);
  void (*noise)(const std::array<uint32_t, 2>& keys, int64_t first, int64_t count, float* out);
  /// Says whether all of it was finite.
  bool (*update)(const UpdateBlock& block, const ir::Coefficients& coefficients);
};

struct Simd {
  int64_t panel_width;
  /// By ir::Words. With integers, the bias and the result are int32. That for bfloat16 may be null.
  std::array<void (*)(const ProductBlock& block), 4> products;
  auto product_of(ir::Words words) const { return products[static_cast<size_t>(words)]; }
  /// If not, kByteQuads saturates unless the weights are from -64 to 64.
  bool has_exact_quads;
  /// Whether `depthwise` takes kByteQuads: words that hold the weights of four rows of taps.
  bool has_depthwise_quads;
  void (*rescale)(const RescaledBlock& block, const ir::Epilogue& epilogue);
  /// out[i] = table[codes[i]]
  void (*look_up)(const uint8_t* table, const uint8_t* codes, int64_t count, uint8_t* out);
  /// out[i] = table[a[i]][b[i]]
  void (*look_up_pairs)(const uint8_t* table, const uint8_t* a, const uint8_t* b, int64_t count,
                        uint8_t* out);
  /// From the (tile + 2)^2 `pixels` to as many rows of `channels`, `stride` apart.
  void (*winograd_input)(int64_t tile, const float* const* pixels, int64_t channels, float* out,
                         int64_t stride);
  void (*winograd_output)(int64_t tile, const WinogradTile& points);
  /// The sum of the squares of each pixel's channels. `count` is a multiple of 4.
  void (*energies)(const float* const* pixels, int64_t count, int64_t channels, float* out);
  /// Turns rows of scores into unscaled softmax weights, and gives each row's sum.
  void (*attention_weights)(const ScoreBlock& block, float* sums);
  /// out[r] = the sum over k of x[k] * rows[r * stride + k]
  void (*dots)(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth, float* out);
  /// Multiplies each row by its factor, and says whether all of it is then finite.
  bool (*scale_rows)(float* x, int64_t rows, int64_t stride, int64_t count, const float* factors);
  /// Both say whether they serve the type. `narrow` needs values that are within its range, or NaN.
  bool (*widen)(DType from, const void* x, int64_t count, float* out);
  bool (*narrow)(const float* x, int64_t count, DType to, void* out);
  void (*depthwise)(const DepthwiseRow& row);
  /// out[c] = the maximum, or the sum times `scale`, of taps[t][c]
  void (*pool)(const float* const* taps, int64_t tap_count, int64_t channels, bool is_max, float scale,
               float* out);
  /// out[c] = (out[c] if `adds`) + the sum of weights[t] * taps[t][c]
  void (*blend)(const float* const* taps, const float* weights, int64_t tap_count, int64_t channels,
                bool adds, float* out);
  void (*chain)(Chain chain, ir::Bounds bounds, const float* const* operands, int64_t count, float* out);
  void (*instruction)(const ir::Formula::Instruction& step, const float* const* operands, int64_t count,
                      float* out);
  void (*softmax)(const float* x, int64_t rows, int64_t count, bool log, float* out);
  void (*layer_norm)(const float* x, int64_t rows, int64_t count, const float* scale, const float* shift,
                     float epsilon, float* out);
  /// out[r] combines x[r][0 .. count)
  void (*reduce_rows)(ir::Reduction::Kind kind, const float* x, int64_t rows, int64_t count, float* out);
  /// out[c] combines x[i * stride + c] for each i below `count`
  void (*reduce_columns)(ir::Reduction::Kind kind, const float* x, int64_t count, int64_t stride,
                         int64_t columns, float* out);
  /// Copies a grid of four-byte elements whose source has a row stride of 1. They may be misaligned.
  void (*transpose)(const void* source, const Grid& grid, void* target);
  /// Does nothing but multiply-adds, as fast as they go, and gives the number of FLOPs.
  float (*spin)(int64_t rounds);
  TrainingSimd training;
};

/// Null if this build or this processor lacks `isa`.
const Simd* simd_for(Isa isa);

}  // namespace hr::cpu
