#include <algorithm>
#include <utility>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// The order of a transpose among the operands that is worth sinking through `node`. One that moves data is
// preferred.
const Axes* order_to_sink(const Rewriter& b, const Node& node) {
  const Axes* order = nullptr;
  for (const Value input : node.inputs) {
    const Node* transpose = b.made_by(Op::kTranspose, input);
    if (transpose == nullptr || transpose->is_constant || transpose->type.rank() != node.type.rank())
      continue;
    // Below a broadcast, the transpose would have more data to move than it has now.
    if (is_elementwise(node.op) && transpose->type.size() != node.type.size()) continue;
    const Axes& axes = transpose->get<Permutation>().axes;
    if (!moves_no_data(b.shape(transpose->inputs[0]), axes)) return &axes;
    order = &axes;
  }
  return order;
}

// Whether `operand` can be had in the layout before the transpose, for much less than sinking saves.
bool is_cheap_to_untranspose(const Rewriter& b, const Node& node, Value operand, const Axes& order) {
  const Node* transpose = b.made_by(Op::kTranspose, operand);
  if (transpose != nullptr && transpose->get<Permutation>().axes == order) return true;
  const bool is_small = 2 * b.type(operand).size() < node.type.size();
  return b.is_constant(operand) || is_small ||
         moves_no_data(with_rank(b.shape(operand), order.size()), inverse(order));
}

Value untransposed(Rewriter& b, Value operand, const Axes& order) {
  if (b.rank(operand) == 0) return operand;
  return b.transpose(b.reshape(operand, with_rank(b.shape(operand), order.size())), inverse(order));
}

Attrs untransposed_attrs(const Node& node, const Axes& order) {
  const auto back = [&](const Shape& values) { return permute(values, inverse(order)); };
  if (node.op == Op::kConcat) return AlongAxis{order[node.get<AlongAxis>().axis]};
  if (const auto* region = node.attrs.get_if<Region>()) {
    return Region{back(region->starts), back(region->steps), back(region->sizes)};
  }
  if (const auto* margins = node.attrs.get_if<Pads>())
    return Pads{back(margins->before), back(margins->after)};
  if (const auto* reduction = node.attrs.get_if<Reduction>()) {
    Axes axes = permute(order, reduction->axes);
    std::ranges::sort(axes);
    return Reduction{reduction->kind, axes};
  }
  return node.attrs;
}

// A kGather or a kResample changes the size of one axis, and its other operands know nothing of the layout.
Replacement sink_through_gather(Rewriter& b, const Node& node) {
  const Node* transpose = b.made_by(Op::kTranspose, node.inputs[0]);
  if (transpose == nullptr || transpose->is_constant || transpose->type.rank() != node.type.rank())
    return std::nullopt;
  const Axes& order = transpose->get<Permutation>().axes;
  Values inputs = node.inputs;
  inputs[0] = transpose->inputs[0];
  return b.transpose(b.emit(node.op, std::move(inputs), AlongAxis{order[node.get<AlongAxis>().axis]}), order);
}

// A channel shuffle splits the channels into groups, swaps those two axes, and `join` makes them one again.
Replacement sink_through_shuffle(Rewriter& b, const Node& join) {
  const Node* swap = b.made_by(Op::kTranspose, join.inputs[0]);
  const Node* split = swap != nullptr ? b.made_by(Op::kReshape, swap->inputs[0]) : nullptr;
  const Node* image = split != nullptr ? b.made_by(Op::kTranspose, split->inputs[0]) : nullptr;
  if (image == nullptr || image->is_constant || image->type != join.type) return std::nullopt;
  const Axes& order = image->get<Permutation>().axes;
  const Shape& parts = split->type.shape;
  if (order != Axes{0, 3, 1, 2} || swap->get<Permutation>().axes != Axes{0, 2, 1, 3, 4}) return std::nullopt;
  if (Shape{parts[0], parts[1] * parts[2], parts[3], parts[4]} != join.type.shape) return std::nullopt;
  const Value x = image->inputs[0];
  const Value groups = b.reshape(x, {parts[0] * parts[3] * parts[4], parts[1], parts[2]});
  return b.transpose(b.reshape(b.transpose(groups, {0, 2, 1}), b.shape(x)), order);
}

Replacement sink(Rewriter& b, const Node& node) {
  if (node.op == Op::kReshape) return sink_through_shuffle(b, node);
  if (node.op == Op::kGather || node.op == Op::kResample) return sink_through_gather(b, node);
  if (node.op == Op::kTranspose) return b.transpose(node.inputs[0], node.get<Permutation>().axes);
  const bool lets_through = is_elementwise(node.op) || node.op == Op::kConcat || node.op == Op::kSlice ||
                            node.op == Op::kPad || node.op == Op::kReduce;
  const Axes* order = lets_through ? order_to_sink(b, node) : nullptr;
  if (order == nullptr) return std::nullopt;
  for (const Value input : node.inputs) {
    if (!is_cheap_to_untranspose(b, node, input, *order)) return std::nullopt;
  }
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(untransposed(b, input, *order));
  return b.transpose(b.emit(node.op, std::move(inputs), untransposed_attrs(node, *order)), *order);
}

}  // namespace

Program sink_transposes(Program program) { return rewrite(std::move(program), sink); }

}  // namespace hr::ir
