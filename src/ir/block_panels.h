// The bytes of a BlockPanels, and the scalar code that writes and reads them.
//
// A panel holds `width` rows of the matrix, block after block, so that a product reads it as one run of
// memory. A block is the `width` scales, then the `width` zero points if there are any, and then the codes,
// as [word][width] of 32-bit words. A word has 32 / bits codes that are neighbours in depth. Code 4f + i of
// them is in field f of byte i, so one shift and one mask give four neighbours as bytes. Zeros fill the last
// panel. The last block ends with its last group, whose codes past the depth mean nothing.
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
};

/// Writes panel number `panel` from the operands that `Blocks` describes, which need not be aligned.
void pack_block_panel(const BlockPanels& layout, std::span<const Operand> operands, int64_t panel,
                      std::byte* panels);
/// Writes the `depth` values that a row stands for.
void unpack_block_row(const BlockPanels& layout, const std::byte* panels, int64_t row, float* out);

}  // namespace hr::ir
