// Building and finding weights that are quantised in blocks.
#pragma once

#include <cstdint>

#include "ir/builder.h"

namespace hr::ir {

/// The operands of a kDequantiseBlocks, as `Blocks` describes them. The zero points may be left out.
struct BlockOperands {
  Value codes, scales, zero_points;
};

/// A kDequantiseBlocks. It gives no value unless the operands are constants, in a form that the operation
/// takes and of the sizes that it needs.
Value try_dequantise_blocks(Builder& b, const BlockOperands& operands, Blocks blocks);

/// Whether a kDequantiseBlocks or a kPackBlocks takes operands of these types. `zero_points` may be null.
bool fits_block_matrix(const BlockMatrix& matrix, const Type& codes, const Type& scales,
                       const Type* zero_points);

/// The kDequantiseBlocks whose transpose is the second factor of `product`. Null if there is none.
const Node* block_weights_of(const Builder& b, const Node& product);
/// The kDequantiseBlocks whose rows `gather` picks. Null if there is none.
const Node* block_table_of(const Builder& b, const Node& gather);

/// The `bits`-bit fields of each byte, lowest first, as float32. The last axis grows by 8 / `bits`.
Value unpack_fields(Builder& b, Value bytes, int64_t bits);

}  // namespace hr::ir
