// Weights that are quantised in blocks, where a model spells them as DequantizeLinear, and on a back end that
// has no kernels for them.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/dtype_traits.h"
#include "ir/blocks.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// A matrix that a kDequantise makes. If it has blocks, the kDequantise has its depth axis split in two.
struct DequantisedMatrix {
  const Node* dequantise;
  int64_t depth_axis;
  bool has_blocks;
};

// Whether `node` drops the padding of the last block.
bool cuts_end_of_axis(const Builder& b, const Node& node, int64_t axis) {
  if (node.op != Op::kSlice) return false;
  const auto& region = node.get<Region>();
  return region.starts == Shape{0, 0} && region.steps == Shape{1, 1} &&
         region.sizes[1 - axis] == b.shape(node.inputs[0])[1 - axis];
}

// A DequantizeLinear may give half precision, which like any operator's result need not be rounded. A Cast of
// the model's own must round.
bool may_skip_cast(const Builder& b, const Node& node) {
  if (node.op != Op::kCast || !is_arithmetic_float(node.type.dtype)) return false;
  return !is_half(node.type.dtype) || node.origin == b.node(node.inputs[0]).origin;
}

std::optional<DequantisedMatrix> find_dequantised(const Builder& b, Value matrix, int64_t depth_axis) {
  const Node* node = &b.node(matrix);
  while (node->op == Op::kTranspose || may_skip_cast(b, *node)) {
    if (node->op == Op::kTranspose) depth_axis = 1 - depth_axis;
    node = &b.node(node->inputs[0]);
  }
  if (node->op == Op::kDequantise) return DequantisedMatrix{node, depth_axis, false};
  if (cuts_end_of_axis(b, *node, depth_axis)) node = &b.node(node->inputs[0]);
  if (node->op != Op::kReshape) return std::nullopt;
  const Node& split = b.node(node->inputs[0]);
  if (split.op != Op::kDequantise || split.type.rank() != 3) return std::nullopt;
  const bool keeps_rows = split.type.shape[depth_axis == 0 ? 2 : 0] == node->type.shape[1 - depth_axis];
  return keeps_rows ? std::optional(DequantisedMatrix{&split, depth_axis, true}) : std::nullopt;
}

// `matrix` as a kDequantiseBlocks, whose rows lie along `depth_axis`. No value if it is not one.
Value as_block_matrix(Builder& b, Value matrix, int64_t depth_axis, bool has_quantised_data) {
  if (b.rank(matrix) != 2 || !b.is_constant(matrix) || b.dtype(matrix) != DType::kFloat32) return {};
  const std::optional<DequantisedMatrix> found = find_dequantised(b, matrix, depth_axis);
  if (!found) return {};
  const Value codes = found->dequantise->inputs[0];
  const Value scale = found->dequantise->inputs[1];
  const Value zero_point = found->dequantise->inputs[2];
  const Shape& shape = found->dequantise->type.shape;
  const int64_t bits = bits_of(b.dtype(codes));
  if (bits > 8 || b.shape(codes) != shape || b.dtype(zero_point) != b.dtype(codes)) return {};
  // Such weights may be a factor of an integer product.
  if (bits == 8 && !found->has_blocks && has_quantised_data) return {};

  const int64_t place_axis = found->depth_axis + (found->has_blocks ? 1 : 0);
  for (const Value parameter : {scale, zero_point}) {
    if (with_rank(b.shape(parameter), shape.size())[place_axis] != 1) return {};
  }
  const auto by_rows = [&](Value x) { return found->depth_axis == 0 ? b.move_axis(x, b.rank(x) - 1, 0) : x; };
  Shape parameters = shape;
  parameters[place_axis] = 1;
  BlockOperands operands = {by_rows(codes), by_rows(b.broadcast(scale, parameters)), {}};
  BlockMatrix blocks = {.rows = b.shape(matrix)[1 - depth_axis],
                        .depth = b.shape(matrix)[depth_axis],
                        .block_size = shape[place_axis],
                        .bits = bits};
  if (const std::optional<double> number = b.number(zero_point); number && !is_float(b.dtype(codes))) {
    blocks.zero_point = static_cast<int64_t>(*number);
  } else {
    operands.zero_points = by_rows(b.broadcast(zero_point, parameters));
  }
  return try_dequantise_blocks(b, operands, Blocks{blocks});
}

Replacement read_block_matrix(Builder& b, const Node& node, bool has_quantised_data) {
  Values inputs = node.inputs;
  if (node.op == Op::kMatMul) {
    const Value weights = as_block_matrix(b, inputs[1], /*depth_axis=*/0, has_quantised_data);
    if (!weights) return std::nullopt;
    inputs[1] = b.transpose(weights, {1, 0});
  } else if (node.op == Op::kGather && node.get<AlongAxis>().axis == 0) {
    inputs[0] = as_block_matrix(b, inputs[0], /*depth_axis=*/1, has_quantised_data);
    if (!inputs[0]) return std::nullopt;
  } else {
    return std::nullopt;
  }
  return b.emit(node.op, std::move(inputs), node.attrs);
}

Value gather_and_dequantise(Builder& b, const Node& gather, const Node& table) {
  const BlockMatrix& matrix = table.get<Blocks>().matrix;
  const Value indices = b.reshape(gather.inputs[1], {b.type(gather.inputs[1]).size()});
  const auto gathered = [&](size_t operand) {
    const Value all = table.inputs[operand];
    const Value rows = b.gather(b.reshape(all, {matrix.rows, b.type(all).size() / matrix.rows}), indices, 0);
    return b.dtype(rows) == DType::kUInt8 ? unpack_fields(b, rows, matrix.bits)
                                          : b.cast(rows, DType::kFloat32);
  };
  const auto for_each_value = [&](size_t operand) {
    const Value blocks = b.slice(gathered(operand), 1, 0, ceil_div(matrix.depth, matrix.block_size));
    return b.slice(b.repeat(blocks, 1, matrix.block_size), 1, 0, matrix.depth);
  };
  const Value codes = b.slice(gathered(0), 1, 0, matrix.depth);
  const Value zero_points = table.inputs.size() > 2
                                ? for_each_value(2)
                                : b.scalar_like(codes, static_cast<double>(matrix.zero_point));
  return b.reshape(b.mul(b.sub(codes, zero_points), for_each_value(1)), gather.type.shape);
}

}  // namespace

Program recognise_block_weights(Program program) {
  if (std::ranges::count(program.nodes, Op::kDequantise, &Node::op) == 0) return program;
  const bool has_quantised_data = std::ranges::any_of(
      program.nodes, [](const Node& node) { return node.op == Op::kDequantise && !node.is_constant; });
  return rewrite(std::move(program), [&](Rewriter& b, const Node& node) {
    return read_block_matrix(b, node, has_quantised_data);
  });
}

Program expand_block_gathers(Program program, const ProductFilter& expands) {
  if (std::ranges::count(program.nodes, Op::kDequantiseBlocks, &Node::op) == 0) return program;
  return rewrite(std::move(program), [&](Rewriter& b, const Node& node) -> Replacement {
    const Node* table = block_table_of(b, node);
    if (table == nullptr || !expands(b.program(), node)) return std::nullopt;
    return gather_and_dequantise(b, node, *table);
  });
}

}  // namespace hr::ir
