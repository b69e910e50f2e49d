// The kernels for weights that are quantised in blocks. Their table is in blocks.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpu/isa.h"
#include "cpu/simd/post_ops.h"
#include "ir/block_panels.h"

namespace hr::cpu {

/// The most rows that pass over the weights together, and so in one call of `BlockKernel::multiply_int8`.
inline constexpr int64_t kMaxBandRows = 96;
/// The most in one call of `multiply_floats`.
inline constexpr int64_t kMaxFloatRows = 4;

/// A group of the left factor, rounded to int8. A short group leaves the later values unused.
struct Int8Group {
  /// From -127 to 127.
  int8_t values[ir::kLongGroup];
  /// NaN if the group held a NaN or an infinity.
  float scale;
  /// Of the values.
  float sum;
};

/// Packed weights, from some panel on.
struct BlockWeights {
  const ir::BlockPanels& layout;
  const ir::PanelSizes& sizes;
  const std::byte* panels;
};

/// One call of a kernel: out[r][c] = post_ops(the sum over k of left[r][k] * weights[c][k]).
struct BlockProduct {
  BlockWeights weights;
  /// Dense rows, of Int8Groups or of floats.
  const void* left;
  int64_t rows, columns;
  float* out;
  int64_t out_stride;
  PostOps post_ops;
  /// `out` holds gates, which multiply the results.
  bool is_gated = false;
};

/// A row of the table. No result depends on how many rows are multiplied together.
struct BlockKernel {
  std::string_view name;
  ir::CodeFormat codes;
  /// What it needs beyond the instruction set whose table it is in.
  Extension needs;
  /// Null if the codes are floats. The other two are null for the codes that only an Encoding has.
  void (*multiply_int8)(const BlockProduct& product);
  /// It adds in the order of the float32 product kernel, which takes over for more rows.
  void (*multiply_floats)(const BlockProduct& product);
  /// Dequantises the depths from `first` to `end` of one panel, for that kernel. `first` starts a group, and
  /// each depth is `stride` floats after the last.
  void (*dequantise)(const BlockWeights& weights, int64_t first, int64_t end, float* out, int64_t stride);
};

struct BlockLoops {
  /// The table, with the rows that this processor cannot run. For each format of code the best row comes
  /// first.
  std::span<const BlockKernel> kernels;
  /// All rows share one packing.
  int64_t panel_width;
  /// Rounds one row of the left factor. Zeros fill its last group.
  void (*quantise)(const float* row, int64_t depth, int64_t group_size, Int8Group* groups);
};

/// Null if this build or this processor lacks `isa`.
const BlockLoops* block_loops(Isa isa);

}  // namespace hr::cpu
