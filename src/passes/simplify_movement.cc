#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// Element-wise operations broadcast by themselves, so they can work on less and expand afterwards.
Replacement broadcast_later(Rewriter& b, const Node& node) {
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    if (const Node* broadcast = b.made_by(Op::kBroadcast, input)) input = broadcast->inputs[0];
  }
  if (inputs == node.inputs) return std::nullopt;
  return b.broadcast(b.emit(node.op, std::move(inputs), node.attrs), node.type.shape);
}

Replacement simplify(Rewriter& b, const Node& node) {
  const Value x = node.inputs[0];
  if (node.op == Op::kReshape ||
      (node.op == Op::kTranspose && moves_no_data(b.shape(x), node.get<Order>().axes))) {
    return b.reshape(x, node.type.shape);
  }
  return is_elementwise(node.op) ? broadcast_later(b, node) : std::nullopt;
}

}  // namespace

Program simplify_movement(Program program) { return rewrite(std::move(program), simplify); }

}  // namespace hr::ir
