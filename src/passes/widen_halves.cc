#include <algorithm>
#include <utility>

#include "base/dtype_traits.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace hr::ir {

// Copies `old`, with the operands that `widened` gives. What the model is given or casts to keeps its type.
static Value copy_in_float32(Builder& b, const Program& program, const Node& old, const Values& widened) {
  const auto* literal = old.attrs.get_if<Literal>();
  if (literal != nullptr && literal->unrounded) return b.scalar(DType::kFloat32, *literal->unrounded);
  Node node = old;
  for (Value& input : node.inputs) input = widened[input.id];
  if (node.op == Op::kCast) return b.cast(node.inputs[0], node.type.dtype);
  if (node.op == Op::kBitCast) {
    node.inputs[0] = b.cast(node.inputs[0], program[old.inputs[0]].type.dtype);
  } else if (is_half(node.type.dtype) && traits(node.op).kind != OpKind::kSource) {
    node.type.dtype = DType::kFloat32;
    if (auto* type = node.attrs.get_if<Type>()) type->dtype = DType::kFloat32;
  }
  return b.append(std::move(node));
}

Program widen_halves(Program program) {
  if (std::ranges::none_of(program.nodes, [](const Node& node) { return is_half(node.type.dtype); }))
    return program;
  Builder b;
  Values widened;
  for (const Node& old : program.nodes) {
    b.set_origin(old.origin);
    const Value copy = copy_in_float32(b, program, old, widened);
    widened.push_back(is_half(b.dtype(copy)) ? b.cast(copy, DType::kFloat32) : copy);
  }
  Values outputs;
  for (const Value output : program.outputs)
    outputs.push_back(b.cast(widened[output.id], program[output].type.dtype));
  return std::move(b).finish(std::move(outputs));
}

}  // namespace hr::ir
