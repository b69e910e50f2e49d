// The bytes of a BlockPanels, and the scalar code that writes and reads them.
//
// A panel holds `width` rows of the matrix, block after block, so that a product reads it as one run of
// memory. A block is the `width` scales, then the `width` zero points if there are any, and then the codes,
// as [word][width] of 32-bit words. A word has 32 / bits codes that are neighbours in depth. Code 4f + i of
// them is in field f of byte i, so one shift and one mask give four neighbours as bytes. Zeros fill the last
// panel. The last block ends with its last group, whose codes past the depth mean nothing.
//
// An Encoding's header has offsets in place of zero points, and then each group's factors for the scales and
// for the offsets. Codes of 5 or 6 bits are the words of their low nibbles and, for each group, one more word
// with the rest. Floats have no header, and are [depth][width].
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/shape.h"
#include "ir/attributes/blocks.h"
#include "ir/reference.h"

namespace hr::ir {

/// Kernels go along the depth in groups of one of these sizes. A block is a whole number of groups.
inline constexpr int64_t kShortGroup = 16;
inline constexpr int64_t kLongGroup = 32;

/// The sizes that follow from a BlockPanels.
struct PanelSizes {
  explicit PanelSizes(const BlockPanels& layout);

  int64_t group_size, groups_per_block, groups, panels;
  /// Of all the rows of a panel. The header is a block's scales and zero points.
  int64_t scale_bytes, header_bytes, group_bytes, block_bytes, panel_bytes;
  /// Where a header's factors start, and the bytes of one group's.
  int64_t factors_offset, factor_bytes;
};

/// Writes panel number `panel` from the operands that `Blocks` describes, which need not be aligned.
void pack_block_panel(const BlockPanels& layout, std::span<const Operand> operands, int64_t panel,
                      std::byte* panels);
/// Writes the `depth` values that a row stands for.
void unpack_block_row(const BlockPanels& layout, const std::byte* panels, int64_t row, float* out);

// Their parts for a matrix with an Encoding.
const std::byte* encoded_row(const BlockMatrix& matrix, std::span<const Operand> parts, int64_t row);
void pack_encoded_panel(const BlockPanels& layout, std::span<const Operand> parts, int64_t first_row,
                        int64_t lanes, std::byte* panel);
void unpack_encoded_row(const BlockPanels& layout, const std::byte* panel, int64_t lane, float* out);

}  // namespace hr::ir
