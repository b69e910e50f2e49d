#include <utility>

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

// A border of zeros, or of an integer convolution's zero point, is the window's own padding.
Replacement absorb_padding(Rewriter& b, const Node& node) {
  const Node* pad = b.made_by(Op::kPad, node.inputs[0]);
  if (pad == nullptr || b.type(pad->inputs[0]).size() == 0) return std::nullopt;
  Conv conv = node.get<Conv>();
  if (b.number(pad->inputs[1]) != conv.padding_value) return std::nullopt;
  if (!conv.window.absorb(pad->get<Pads>())) return std::nullopt;
  Values inputs = node.inputs;
  inputs[0] = pad->inputs[0];
  return b.emit(Op::kConv, std::move(inputs), std::move(conv));
}

// A transpose that nothing has cancelled has less to move before an enlargement, such as that of a
// segmentation's result. Resampling is slow along the last axis, so that is left as it is.
Replacement transpose_before_enlarging(Rewriter& b, const Node& transpose) {
  const Node* resample = b.made_by(Op::kResample, transpose.inputs[0]);
  if (resample == nullptr || !b.used_once(transpose.inputs[0])) return std::nullopt;
  const Axes& order = transpose.get<Permutation>().axes;
  const int64_t axis = inverse(order)[resample->get<AlongAxis>().axis];
  if (axis == transpose.type.rank() - 1 || b.type(resample->inputs[0]).size() >= resample->type.size())
    return std::nullopt;
  Values inputs = resample->inputs;
  inputs[0] = b.transpose(inputs[0], order);
  b.set_origin(resample->origin);
  return b.emit(Op::kResample, std::move(inputs), AlongAxis{axis});
}

Replacement simplify_move(Rewriter& b, const Node& node) {
  const Value x = node.inputs[0];
  const bool is_idle_transpose =
      node.op == Op::kTranspose && moves_no_data(b.shape(x), node.get<Permutation>().axes);
  if (node.op == Op::kReshape || is_idle_transpose) return b.reshape(x, node.type.shape);
  if (node.op == Op::kTranspose) return transpose_before_enlarging(b, node);
  if (node.op == Op::kConv) return absorb_padding(b, node);
  return is_elementwise(node.op) ? broadcast_later(b, node) : std::nullopt;
}

}  // namespace

Program simplify_movement(Program program) { return rewrite(std::move(program), simplify_move); }

}  // namespace hr::ir
