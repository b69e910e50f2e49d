#include <algorithm>

#include "base/element.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace hr::ir {

Program widen_halves(Program program) {
  if (std::ranges::none_of(program.nodes, [](const Node& node) { return is_half(node.type.dtype); }))
    return program;
  Builder b;
  Values wide;
  for (const Node& old : program.nodes) {
    Node node = old;
    b.set_origin(node.origin);
    if (const auto* literal = std::get_if<Literal>(&node.attrs); literal != nullptr && literal->unrounded) {
      wide.push_back(b.scalar(DType::kFloat32, *literal->unrounded));
      continue;
    }
    for (Value& input : node.inputs) input = wide[input.id];
    // What the model is given or casts to keeps its type, and is widened after.
    const bool keeps_type =
        node.op == Op::kInput || node.op == Op::kConstant || node.op == Op::kCast || node.op == Op::kBitCast;
    if (node.op == Op::kBitCast) node.inputs[0] = b.cast(node.inputs[0], program[old.inputs[0]].type.dtype);
    if (!keeps_type && is_half(node.type.dtype)) {
      node.type.dtype = DType::kFloat32;
      if (auto* type = std::get_if<Type>(&node.attrs)) type->dtype = DType::kFloat32;
    }
    const Value made =
        node.op == Op::kCast ? b.cast(node.inputs[0], node.type.dtype) : b.append(std::move(node));
    wide.push_back(is_half(b.dtype(made)) ? b.cast(made, DType::kFloat32) : made);
  }
  Values outputs;
  for (const Value output : program.outputs)
    outputs.push_back(b.cast(wide[output.id], program[output].type.dtype));
  return std::move(b).finish(std::move(outputs));
}

}  // namespace hr::ir
