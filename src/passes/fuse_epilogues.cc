#include <utility>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// An epilogue works in a fixed order: the residual, the clamp, and then the activation.
bool can_end_with(const Epilogue& epilogue, const Node& node) {
  if (node.op == Op::kAdd) return epilogue.is_linear() && !epilogue.residual;
  if (node.op == Op::kClamp) return epilogue.is_linear() && !node.get<Bounds>().replaces_nan;
  return epilogue.activation == Op::kCast;
}

// Absorbs `node` into the product `target`. `residual` is the other operand of an addition.
Replacement absorb(Rewriter& b, const Node& node, Value target, Value residual = {}) {
  const Epilogue* before = b.node(target).epilogue();
  if (before == nullptr || !b.used_once(target) || !can_end_with(*before, node)) return std::nullopt;
  if (residual && b.type(residual) != b.type(target)) return std::nullopt;
  Node product = b.node(target);
  Epilogue& epilogue = *product.epilogue();
  if (residual) {
    epilogue.residual = true;
    product.inputs.push_back(residual);
  } else if (node.op == Op::kClamp) {
    epilogue.bounds = node.get<Bounds>();
  } else {
    epilogue.activation = node.op;
  }
  b.set_origin(product.origin);
  return b.emit(product.op, std::move(product.inputs), std::move(product.attrs));
}

Replacement fuse_epilogue(Rewriter& b, const Node& node) {
  if (node.type.dtype != DType::kFloat32) return std::nullopt;
  if (node.op == Op::kClamp || is_activation(node.op)) return absorb(b, node, node.inputs[0]);
  if (node.op != Op::kAdd) return std::nullopt;
  const Replacement fused = absorb(b, node, node.inputs[0], node.inputs[1]);
  return fused ? fused : absorb(b, node, node.inputs[1], node.inputs[0]);
}

}  // namespace

Program fuse_epilogues(Program program) { return rewrite(std::move(program), fuse_epilogue); }

}  // namespace hr::ir
