// Weights that are quantised in blocks. Their product is with the others, in product.cc.
#include <algorithm>
#include <cstddef>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "ir/block_panels.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

// Reads the numbers in the rows of an operand that `Blocks` describes.
class BlockOperandReader {
 public:
  BlockOperandReader(const Operand& operand, const BlockMatrix& matrix)
      : operand_(operand),
        read_(loader<double>(operand.type->dtype)),
        row_size_(operand.type->size() / matrix.rows),
        field_bits_(operand.type->dtype == DType::kUInt8 ? matrix.bits : 0) {}

  float operator()(int64_t row, int64_t index) const {
    if (field_bits_ == 0) return static_cast<float>(read_(operand_.data, row * row_size_ + index));
    const int64_t bit = index * field_bits_;
    const uint8_t byte = elements<uint8_t>(operand_)[row * row_size_ + bit / 8];
    return static_cast<float>((byte >> (bit % 8)) & ((1 << field_bits_) - 1));
  }

 private:
  Operand operand_;
  Load<double> read_;
  int64_t row_size_, field_bits_;
};

void decode_rows(const BlockMatrix& matrix, Operands parts, float* out) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    poll_after(matrix.depth);
    decode_row(matrix.encoded->stored, matrix.encoded->encoding, encoded_row(matrix, parts, row),
               matrix.depth, out + row * matrix.depth);
  }
}

void dequantise_blocks(const Node& node, Operands in, void* out) {
  const BlockMatrix& matrix = node.get<Blocks>().matrix;
  if (matrix.encoded) return decode_rows(matrix, in, static_cast<float*>(out));
  const BlockOperandReader codes(in[0], matrix);
  const BlockOperandReader scales(in[1], matrix);
  const BlockOperandReader zero_points(in.back(), matrix);
  const Shape blocks = {matrix.rows, ceil_div(matrix.depth, matrix.block_size)};
  for_each_index(blocks, [&](const Index& index, int64_t) {
    const int64_t row = index[0];
    const int64_t block = index[1];
    const float scale = scales(row, block);
    const float zero_point = in.size() > 2 ? zero_points(row, block) : static_cast<float>(matrix.zero_point);
    float* const values = static_cast<float*>(out) + row * matrix.depth;
    const int64_t end = std::min(matrix.depth, (block + 1) * matrix.block_size);
    for (int64_t k = block * matrix.block_size; k < end; ++k)
      values[k] = (codes(row, k) - zero_point) * scale;
  });
}

void pack_blocks(const Node& node, Operands in, void* out) {
  for (int64_t panel = 0; panel < node.type.shape[0]; ++panel) {
    poll_after(node.type.shape[1]);
    pack_block_panel(node.get<BlockPanels>(), in, panel, static_cast<std::byte*>(out));
  }
}

void gather_from_blocks(const Node& node, Operands in, void* out) {
  const auto& layout = node.get<BlockPanels>();
  const Load<int64_t> read_index = loader<int64_t>(in[1].type->dtype);
  for (int64_t i = 0; i < in[1].type->size(); ++i) {
    poll_after(layout.matrix.depth);
    const int64_t row = checked_index(read_index(in[1].data, i), layout.matrix.rows);
    unpack_block_row(layout, elements<std::byte>(in[0]), row,
                     static_cast<float*>(out) + i * layout.matrix.depth);
  }
}

}  // namespace

Form block_form(Op op) {
  switch (op) {
    case Op::kDequantiseBlocks: return dequantise_blocks;
    case Op::kPackBlocks: return pack_blocks;
    case Op::kBlockGather: return gather_from_blocks;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
