// The attributes of the operations on weights of a few bits that are quantised in blocks.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/attributes/products.h"
#include "ir/encodings.h"

namespace hr::ir {

/// How a file stores a matrix, and what it is read as. `block_decoder` says which pairs may differ.
struct Encoded {
  Encoding stored, encoding;
  bool operator==(const Encoded&) const = default;
};

/// A matrix [rows, depth] whose rows are cut into blocks, of which the last may be partial. Each value is a
/// code of `bits` bits, and stands for (code - zero point) * scale, with the zero point and the scale of its
/// block.
struct BlockMatrix {
  int64_t rows, depth, block_size, bits;
  /// Of all blocks, where they have none of their own.
  int64_t zero_point = 0;
  /// If it is set, the rest follows from it, and the operands are instead parts that hold whole rows.
  std::optional<Encoded> encoded = {};

  bool operator==(const BlockMatrix&) const = default;
  CodeFormat codes() const {
    if (encoded) return traits(encoded->encoding).codes;
    if (bits == 2) return CodeFormat::k2Bits;
    return bits == 4 ? CodeFormat::k4Bits : CodeFormat::k8Bits;
  }
  void fields(auto&& f) const {
    f("rows", rows);
    f("depth", depth);
    f("block_size", block_size);
    f("bits", bits);
    f("zero_point", zero_point);
    if (!encoded) return;
    f("stored", static_cast<int64_t>(encoded->stored));
    f("encoding", static_cast<int64_t>(encoded->encoding));
  }
};

/// A BlockMatrix as a model holds it. The operands are the codes, the scales, and maybe the zero points. Each
/// may have any shape, and is read as `rows` equal parts, which may be longer than a row needs. uint8 holds
/// 8 / `bits` codes in a byte, lowest first, and the other types hold one. Zero points are held like the
/// codes, or are floats.
struct Blocks {
  BlockMatrix matrix;
  /// A product with this matrix may round its other factor to int8.
  bool allows_int8 = false;
  void fields(auto&& f) const {
    matrix.fields(f);
    f("allows_int8", allows_int8);
  }
};

/// A BlockMatrix as the CPU holds it, with unsigned codes. ir/block_panels.h describes the bytes.
struct BlockPanels {
  BlockMatrix matrix;
  /// The rows of the matrix in a panel.
  int64_t width;
  /// float32 or float16.
  DType scale_type;
  /// uint8, float32 or float16.
  std::optional<DType> zero_point_type = {};
  bool operator==(const BlockPanels&) const = default;
  void fields(auto&& f) const {
    matrix.fields(f);
    f("width", width);
    f("scale_type", scale_type);
    if (zero_point_type) f("zero_point_type", *zero_point_type);
  }
};

/// x [..., depth] times the transpose of a matrix that comes from kPackBlocks.
struct BlockMatMul {
  Epilogue epilogue;
  BlockPanels weights;
  bool allows_int8;
  /// The result is a gate, which multiplies the product of x and one more matrix of the same layout. That is
  /// the last operand.
  bool is_gated = false;
  void fields(auto&& f) const {
    epilogue.fields(f);
    weights.fields(f);
    f("allows_int8", allows_int8);
    if (is_gated) f("gated", true);
  }
};

}  // namespace hr::ir
