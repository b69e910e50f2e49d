#include "base/element.h"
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

// Whole numbers that a cast to an integer type and back leaves as they are, as in a quantiser's output.
Replacement skip_round_trip(Rewriter& b, const Node& node) {
  const Node* narrow = b.made_by(Op::kCast, node.inputs[0]);
  if (narrow == nullptr || !b.used_once(node.inputs[0]) || size_of(narrow->type.dtype) != 1 ||
      !is_integer(narrow->type.dtype))
    return std::nullopt;
  const Node* clamp = b.made_by(Op::kClamp, narrow->inputs[0]);
  if (clamp == nullptr || clamp->type != node.type) return std::nullopt;
  const auto [least, greatest] = range_of(narrow->type.dtype);
  const Bounds& bounds = clamp->get<Bounds>();
  if (!bounds.replaces_nan || bounds.low != least || bounds.high != greatest) return std::nullopt;
  const Value whole = clamp->inputs[0];
  // Rounding can give -0, which no code stands for. Adding 0 mends that.
  if (b.made_by(Op::kRound, whole) != nullptr) return b.saturate(b.add(whole, 0), bounds.low, bounds.high);
  const Node* add = b.made_by(Op::kAdd, whole);
  if (add == nullptr || b.made_by(Op::kRound, add->inputs[0]) == nullptr) return std::nullopt;
  const double shift = b.number(add->inputs[1]).value_or(NAN);
  return shift == std::floor(shift) ? Replacement(narrow->inputs[0]) : std::nullopt;
}

// Zeros around an image are a window's own padding.
Replacement absorb_padding(Rewriter& b, const Node& node) {
  const Node* pad = b.made_by(Op::kPad, node.inputs[0]);
  if (pad == nullptr || b.number(pad->inputs[1]) != 0 || b.type(pad->inputs[0]).size() == 0)
    return std::nullopt;
  Conv conv = node.get<Conv>();
  if (!conv.window.absorb(pad->get<Pads>())) return std::nullopt;
  Values inputs = node.inputs;
  inputs[0] = pad->inputs[0];
  return b.emit(Op::kConv, std::move(inputs), std::move(conv));
}

Replacement simplify(Rewriter& b, const Node& node) {
  const Value x = node.inputs[0];
  if (node.op == Op::kReshape ||
      (node.op == Op::kTranspose && moves_no_data(b.shape(x), node.get<Permutation>().axes))) {
    return b.reshape(x, node.type.shape);
  }
  if (node.op == Op::kConv) return absorb_padding(b, node);
  if (const Replacement same = node.op == Op::kCast ? skip_round_trip(b, node) : std::nullopt) return same;
  return is_elementwise(node.op) ? broadcast_later(b, node) : std::nullopt;
}

}  // namespace

Program simplify_movement(Program program) { return rewrite(std::move(program), simplify); }

}  // namespace hr::ir
