// Keeps weights that are quantised in blocks packed, for the products and the gathers that read them.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "cpu/fusions.h"
#include "ir/blocks.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

// `x` as float16 if it was widened from that, and otherwise as it is.
ir::Value before_widening(ir::Builder& b, ir::Value x) {
  constexpr size_t kMaxMoves = 8;
  std::vector<const ir::Node*> moves;
  const ir::Node* node = &b.node(x);
  while (moves.size() < kMaxMoves && (node->op == ir::Op::kReshape || node->op == ir::Op::kTranspose)) {
    moves.push_back(node);
    node = &b.node(node->inputs[0]);
  }
  if (node->op != ir::Op::kCast || node->type.dtype != DType::kFloat32) return x;
  ir::Value narrow = node->inputs[0];
  if (b.dtype(narrow) != DType::kFloat16) return x;
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
    const bool is_reshape = (*move)->op == ir::Op::kReshape;
    narrow = is_reshape ? b.reshape(narrow, (*move)->type.shape)
                        : b.transpose(narrow, (*move)->get<ir::Permutation>().axes);
  }
  return narrow;
}

struct PackedBlocks {
  ir::Value panels;
  ir::BlockPanels layout;
};

// The result depends only on the weights, and not on their shapes. So they are read in place from their file,
// and a table that is both gathered from and multiplied is held once.
PackedBlocks pack_block_matrix(ir::Builder& b, const ir::Node& blocks, const Simd& simd) {
  const ir::BlockMatrix& matrix = blocks.get<ir::Blocks>().matrix;
  if (matrix.encoded) {
    const ir::BlockPanels layout = {matrix, simd.blocks.panel_width, DType::kFloat16};
    return {b.emit(ir::Op::kPackBlocks, blocks.inputs, layout), layout};
  }
  ir::Values inputs;
  for (const ir::Value input : blocks.inputs) {
    ir::Value stored = before_widening(b, input);
    while (b.node(stored).op == ir::Op::kReshape) stored = b.node(stored).inputs[0];
    inputs.push_back(stored);
  }
  ir::BlockPanels layout = {
      .matrix = matrix, .width = simd.blocks.panel_width, .scale_type = b.dtype(inputs[1])};
  if (inputs.size() > 2) {
    layout.zero_point_type = is_float(b.dtype(inputs[2])) ? b.dtype(inputs[2]) : DType::kUInt8;
  } else if (traits(b.dtype(inputs[0])).kind == DTypeKind::kSigned) {
    layout.matrix.zero_point += int64_t{1} << (layout.matrix.bits - 1);
  }
  return {b.emit(ir::Op::kPackBlocks, std::move(inputs), layout), layout};
}

ir::Replacement read_packed_blocks(ir::Builder& b, const ir::Node& node, const Preparation& how) {
  const ir::Node* blocks = node.op == ir::Op::kGather ? block_table_of(b, node) : block_weights_of(b, node);
  if (blocks == nullptr || !how.is_own(b.program(), node)) return std::nullopt;
  const auto [panels, layout] = pack_block_matrix(b, *blocks, how.simd);
  if (node.op == ir::Op::kGather) return b.emit(ir::Op::kBlockGather, {panels, node.inputs[1]}, layout);
  ir::Values inputs = node.inputs;
  inputs[1] = panels;
  const bool allows_int8 = blocks->get<ir::Blocks>().allows_int8;
  return b.emit(ir::Op::kBlockMatMul, std::move(inputs),
                ir::BlockMatMul{*node.epilogue(), layout, allows_int8});
}

// A gated feed-forward layer multiplies two products of one input. As one step, that input is rounded once,
// and the threads meet once.
ir::Replacement fuse_gated_products(ir::Rewriter& b, const ir::Node& node) {
  const auto is_free_product = [&](ir::Value x) {
    const auto* attrs = b.node(x).attrs.get_if<ir::BlockMatMul>();
    return attrs != nullptr && b.used_once(x) && attrs->allows_int8 && !attrs->is_gated &&
           !attrs->epilogue.residual;
  };
  if (node.op != ir::Op::kMul || !std::ranges::all_of(node.inputs, is_free_product)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const ir::Node& gates = b.node(node.inputs[side]);
    const ir::Node& gated = b.node(node.inputs[1 - side]);
    ir::BlockMatMul attrs = gates.get<ir::BlockMatMul>();
    if (gated.epilogue()->bias || !gated.epilogue()->is_linear() || gated.inputs[0] != gates.inputs[0] ||
        gated.get<ir::BlockMatMul>().weights != attrs.weights)
      continue;
    attrs.is_gated = true;
    ir::Values inputs = gates.inputs;
    inputs.push_back(gated.inputs[1]);
    b.set_origin(gates.origin);
    return b.emit(ir::Op::kBlockMatMul, std::move(inputs), attrs);
  }
  return std::nullopt;
}

}  // namespace

ir::Program prepare_blocks(ir::Program program, const Preparation& how) {
  if (std::ranges::count(program.nodes, ir::Op::kDequantiseBlocks, &ir::Node::op) == 0) return program;
  program = ir::rewrite(std::move(program), [&](ir::Rewriter& b, const ir::Node& node) {
    return read_packed_blocks(b, node, how);
  });
  return ir::rewrite(std::move(program), fuse_gated_products);
}

}  // namespace hr::cpu
