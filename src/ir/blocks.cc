#include "ir/blocks.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/block_panels.h"

namespace hr::ir {

static bool holds_codes(DType dtype, int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) return false;
  return dtype == DType::kUInt8 || (!is_float(dtype) && dtype != DType::kBool && bits_of(dtype) == bits);
}

bool fits_block_matrix(const BlockMatrix& matrix, const Type& codes, const Type& scales,
                       const Type* zero_points) {
  if (matrix.rows == 0 || matrix.depth == 0 || matrix.block_size % kShortGroup != 0) return false;
  if (!holds_codes(codes.dtype, matrix.bits) || !is_arithmetic_float(scales.dtype)) return false;
  const auto has_in_each_row = [&](const Type& operand, int64_t count) {
    const int64_t per_element = operand.dtype == DType::kUInt8 ? 8 / matrix.bits : 1;
    return operand.size() % matrix.rows == 0 && operand.size() / matrix.rows * per_element >= count;
  };
  const int64_t blocks = ceil_div(matrix.depth, matrix.block_size);
  if (!has_in_each_row(codes, matrix.depth) || !has_in_each_row(scales, blocks)) return false;
  if (zero_points == nullptr) return true;
  const bool takes_floats = traits(codes.dtype).kind == DTypeKind::kUnsigned;
  const bool has_known_type =
      zero_points->dtype == codes.dtype || (takes_floats && is_arithmetic_float(zero_points->dtype));
  return has_known_type && has_in_each_row(*zero_points, blocks);
}

Value try_dequantise_blocks(Builder& b, const BlockOperands& operands, Blocks blocks) {
  const auto [codes, scales, zero_points] = operands;
  BlockMatrix& matrix = blocks.matrix;
  if (matrix.block_size >= matrix.depth) matrix.block_size = round_up(matrix.depth, kLongGroup);
  if (!fits_block_matrix(matrix, b.type(codes), b.type(scales), zero_points ? &b.type(zero_points) : nullptr))
    return {};
  if (!b.is_constant(codes) || !b.is_constant(scales) || (zero_points && !b.is_constant(zero_points)))
    return {};
  Values inputs = {codes, b.cast(scales, DType::kFloat32)};
  if (zero_points)
    inputs.push_back(is_float(b.dtype(zero_points)) ? b.cast(zero_points, DType::kFloat32) : zero_points);
  return b.emit(Op::kDequantiseBlocks, std::move(inputs), blocks);
}

const Node* block_weights_of(const Builder& b, const Node& product) {
  if (product.op != Op::kMatMul) return nullptr;
  const Node& factor = b.node(product.inputs[1]);
  if (factor.op != Op::kTranspose) return nullptr;
  const Node& matrix = b.node(factor.inputs[0]);
  return matrix.op == Op::kDequantiseBlocks ? &matrix : nullptr;
}

const Node* block_table_of(const Builder& b, const Node& gather) {
  if (gather.op != Op::kGather || gather.get<AlongAxis>().axis != 0) return nullptr;
  const Node& table = b.node(gather.inputs[0]);
  return table.op == Op::kDequantiseBlocks ? &table : nullptr;
}

Value unpack_fields(Builder& b, Value bytes, int64_t bits) {
  if (b.dtype(bytes) != DType::kUInt8 || b.rank(bytes) == 0 || 8 % bits != 0) {
    fail<ModelError>("it needs uint8 data in fields of 2, 4 or 8 bits, but got ", b.dtype(bytes), " and ",
                     bits);
  }
  if (bits == 8) return b.cast(bytes, DType::kFloat32);

  const int64_t fields = 8 / bits;
  const int64_t mask = (1 << bits) - 1;
  std::vector<float> fields_of_byte;
  for (int64_t byte = 0; byte < 256; ++byte) {
    for (int64_t field = 0; field < fields; ++field)
      fields_of_byte.push_back(static_cast<float>((byte >> (field * bits)) & mask));
  }
  const Value table = b.constant(Tensor::of(fields_of_byte, {256, fields}));
  Shape shape = b.shape(bytes);
  shape.back() *= fields;
  return b.reshape(b.gather(table, b.cast(bytes, DType::kInt32), 0), shape);
}

}  // namespace hr::ir
