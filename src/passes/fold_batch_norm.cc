#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "ir/blocks.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

bool is_per_channel(const Type& operand) {
  return operand.rank() == 0 || operand.size() == operand.shape.back();
}

// A node whose result is weights * something + bias, channel by channel, with nothing after that.
bool is_affine(const Node& node) {
  if (node.op == Op::kLayerNorm) return true;
  const Epilogue* epilogue = node.epilogue();
  return epilogue != nullptr && epilogue->is_linear() && !epilogue->residual && !epilogue->rescale;
}

Value with_operands(Rewriter& b, const Node& affine, Value weights, Value bias) {
  if (!bias) return b.emit(affine.op, {affine.inputs[0], weights}, affine.attrs);
  Attrs attrs = affine.attrs;
  if (auto* conv = attrs.get_if<Conv>()) conv->epilogue.bias = true;
  if (auto* matmul = attrs.get_if<MatMul>()) matmul->epilogue.bias = true;
  return b.emit(affine.op, {affine.inputs[0], weights, bias}, std::move(attrs));
}

// Scaled weights that overflowed or underflowed would lose a product that the graph can hold.
bool can_take_factor(const Rewriter& b, const Node& affine, Value factor) {
  // These would no longer stay packed.
  if (block_weights_of(b, affine) != nullptr) return false;
  const std::optional<double> magnitude = magnitude_bound(b, factor);
  if (!b.is_constant(affine.inputs[1]) || !magnitude || !is_moderate(*magnitude)) return false;
  return std::ranges::all_of(std::span(affine.inputs).subspan(1), [&](Value scaled) {
    const std::optional<double> bound = magnitude_bound(b, scaled);
    if (!bound) return *magnitude <= 1;
    const double largest = *magnitude * *bound;
    return largest == 0 || (largest >= 0x1p-64 && largest <= 0x1p64);
  });
}

Replacement fold_into(Rewriter& b, const Node& node, Value target, Value operand) {
  const Node& affine = b.node(target);
  if (!is_affine(affine) || !b.used_once(target) || affine.type != node.type) return std::nullopt;
  // A bias that is being trained is an input.
  const bool is_given_bias = node.op == Op::kAdd && b.node(owner_of(b.program(), operand)).op == Op::kInput;
  if (!(b.is_constant(operand) || is_given_bias) || !is_per_channel(b.type(operand))) return std::nullopt;
  const Value weights = affine.inputs[1];
  const Value bias = affine.inputs.size() > 2 ? affine.inputs[2] : Value();
  const bool scales = node.op == Op::kMul;
  if (scales && !can_take_factor(b, affine, operand)) return std::nullopt;

  b.set_origin(affine.origin);
  const Value row = b.broadcast(b.reshape(operand, {b.type(operand).size()}), {node.type.shape.back()});
  if (scales) return with_operands(b, affine, b.mul(weights, row), bias ? b.mul(bias, row) : bias);
  return with_operands(b, affine, weights, bias ? b.add(bias, row) : row);
}

Replacement fold_scale_or_shift(Rewriter& b, const Node& node) {
  if ((node.op != Op::kMul && node.op != Op::kAdd) || node.type.dtype != DType::kFloat32) return std::nullopt;
  const Replacement folded = fold_into(b, node, node.inputs[0], node.inputs[1]);
  return folded ? folded : fold_into(b, node, node.inputs[1], node.inputs[0]);
}

}  // namespace

Program fold_batch_norm(Program program) { return rewrite(std::move(program), fold_scale_or_shift); }

}  // namespace hr::ir
