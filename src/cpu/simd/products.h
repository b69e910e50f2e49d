// The product kernels, which serve matrix products and convolutions alike. Their table is in products.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpu/isa.h"
#include "cpu/simd/post_ops.h"
#include "ir/attributes.h"
#include "ir/product_format.h"

namespace hr::cpu {

/// The rows of the float32 kernel's tile. The families that are built on that kernel size their blocks by it.
inline constexpr int64_t kTileRows = 6;

/// One call of a product kernel:
///   out[r][c] = post_ops(the sum over s and k of row(r, s)[k] * weights[s * depth + k][c])
/// A row of the left factor is read in place as `segments` runs of memory, such as one for each tap of a
/// convolution. The kernel's format says what the bytes of the operands hold.
struct ProductBlock {
  /// [tile][segment][row of the tile]: where each segment starts. With one segment it is a plain list.
  const std::byte* const* rows;
  int64_t row_count;
  int64_t segments = 1;
  /// The length of a segment, and the place in it at which the kernel starts to read. Both count blocks.
  int64_t depth;
  int64_t depth_offset = 0;
  /// Packed as the kernel's PanelLayout says.
  const std::byte* weights;
  int64_t columns;
  /// Sums of the format's type. The stride counts them.
  void* out;
  int64_t out_stride;
  PostOps post_ops = {};
};

/// The part of the result that a kernel keeps in registers.
struct TileShape {
  int64_t rows, columns;
};

/// Both factors are cut along the depth into blocks, and zeros fill the last one. A row of the left factor is
/// its blocks in order. The weights are [panel][block of depth][column of the panel], and zeros fill the last
/// panel.
struct PanelLayout {
  /// The columns of a panel. A tile is one or more panels wide.
  int64_t width;
  /// The values in a block.
  int64_t block_size;
  /// The bytes of a block of each factor.
  int64_t left_block_bytes, right_block_bytes;

  bool operator==(const PanelLayout&) const = default;
};

/// A row of the table.
struct ProductKernel {
  std::string_view name;
  /// The types of the left factor, the right factor and the sums.
  ir::ProductFormat format;
  TileShape tile;
  PanelLayout packing;
  /// What it needs beyond the instruction set whose table it is in.
  Extension needs = Extension::kNone;
  /// It is right for any number of rows, but is chosen only for at least this many.
  int64_t min_rows = 1;
  void (*multiply)(const ProductBlock& block);
  /// Only for a format whose weights are sorted, as ir::Packing describes. It is given a panel that ends with
  /// its rows in their plain order, and leaves it as `multiply` wants it. `depth` is that of a segment.
  void (*sort_panel)(std::byte* panel, int64_t segments, int64_t depth) = nullptr;

  /// The bytes of a column of packed weights.
  int64_t column_bytes(int64_t segments, int64_t depth) const {
    return ir::Packing::rows_for(segments * depth, sort_panel != nullptr ? segments : 0) *
           packing.right_block_bytes;
  }
};

/// out[r][c] = the sum over k below `count` of pixels[k][first + r] * panel[k][c]
struct OuterProductBlock {
  const float* const* pixels;
  int64_t count, first, rows;
  /// Its rows are as far apart as those of the float32 kernel's panels.
  const float* panel;
  int64_t columns;
  float* out;
  int64_t out_stride;
  /// Adds to `out` instead of replacing it.
  bool accumulates;
};

struct ProductLoops {
  /// The table, with the rows that this processor cannot run. Within a format the best row comes first.
  std::span<const ProductKernel> kernels;
  /// For the gradients of weights.
  void (*outer_product)(const OuterProductBlock& block);
  /// Does nothing but multiply-adds in registers, as fast as they go, and gives the number of FLOPs.
  float (*multiply_adds)(int64_t rounds);
};

/// Null if this build or this processor lacks `isa`.
const ProductLoops* product_loops(Isa isa);

/// For the operands of a ProductBlock.
inline const std::byte* bytes_of(const void* data) { return static_cast<const std::byte*>(data); }

}  // namespace hr::cpu
