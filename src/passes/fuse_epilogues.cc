#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// Absorbs `node` into the product `target`. `other` is the second operand of an addition.
Replacement absorb(Rewriter& b, const Node& node, Value target, Value other = {}) {
  const Node& product = b.node(target);
  if (product.epilogue() == nullptr || !b.used_once(target)) return std::nullopt;
  Epilogue epilogue = *product.epilogue();
  Values inputs = product.inputs;
  if (node.op == Op::kAdd) {
    if (!epilogue.is_linear() || epilogue.residual || b.type(other) != product.type) return std::nullopt;
    epilogue.residual = true;
    inputs.push_back(other);
  } else if (node.op == Op::kClamp) {
    if (!epilogue.is_linear() || node.get<Bounds>().replaces_nan) return std::nullopt;
    epilogue.bounds = node.get<Bounds>();
  } else {
    if (epilogue.activation != Op::kCast) return std::nullopt;
    epilogue.activation = node.op;
  }
  Attrs attrs = product.attrs;
  (product.op == Op::kConv ? std::get<Conv>(attrs).epilogue : std::get<MatMul>(attrs).epilogue) = epilogue;
  b.set_origin(product.origin);
  return b.emit(product.op, std::move(inputs), std::move(attrs));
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
