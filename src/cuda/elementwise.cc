// Single operations and formulas: a thread reads a pack of each operand, and writes one.
#include <algorithm>

#include "base/element.h"
#include "cuda/kernel_writer.h"

namespace hr::cuda {
namespace {

using ir::Op;

Code converted(std::string_view type, const Code& value) { return join("convert<", type, ">(", value, ")"); }

Code applied(KernelWriter& writer, Op op, std::vector<Code> operands, const ir::Bounds& bounds,
             bool are_floats) {
  const bool changes_nothing = op == Op::kCast || (traits(op).is_rounding && !are_floats);
  if (changes_nothing || op == Op::kClamp) return activated(writer, operands[0], bounds);
  if ((op == Op::kDiv || op == Op::kRemainder) && !are_floats)
    operands[1] = join(writer.reporter(), ".checked_divisor(", operands[1], ")");
  return join("op_", name_of(op), "(", listed(operands), ")");
}

// Statements that end by returning the value.
Code formula_of(KernelWriter& writer, const ir::Formula& formula, std::vector<Code> values, DType result) {
  Code code;
  for (Code& value : values) value = converted("float", value);
  for (const ir::Formula::Instruction& step : formula.instructions) {
    std::vector<Code> operands;
    for (int i = 0; i < arity(step.op); ++i) operands.push_back(values[step.operands[i]]);
    const Code value = applied(writer, step.op, operands, step.bounds, true);
    code += join("  const float ", values.emplace_back(join("v", values.size())), " = ", value,
                 step.dtype == DType::kBool ? " != 0;\n" : ";\n");
  }
  return join(code, "  return ", converted(type_of(result), values.back()));
}

Code value_of(KernelWriter& writer, const Request& request, std::vector<Code> operands) {
  const ir::Node& node = request.node;
  if (node.op == Op::kFused) return formula_of(writer, node.get<ir::Formula>(), operands, node.type.dtype);
  if (node.op == Op::kIota || node.op == Op::kCast)
    return "  return " +
           converted(type_of(node.type.dtype), operands.empty() ? "index * kLanes + lane" : operands[0]);
  const DType dtype = request.input(operands.size() - 1).dtype;
  for (Code& operand : operands) operand = converted(wide_type_of(dtype), operand);
  const ir::Bounds bounds = node.op == Op::kClamp ? node.get<ir::Bounds>() : ir::Bounds();
  return "  return " +
         converted(type_of(node.type.dtype), applied(writer, node.op, operands, bounds, is_float(dtype)));
}

}  // namespace

Recipe elementwise(const Request& request) {
  const ir::Type& type = request.node.type;
  const size_t count = request.node.inputs.size();
  Walk walk = {type.shape};
  for (size_t i = 0; i < count; ++i)
    walk.strides.push_back(broadcast_strides(request.input(i).shape, type.shape));
  walk = walk.simplified();
  const int64_t lanes = lanes_for(walk.shape.back());
  walk.shape.back() /= lanes;

  KernelWriter writer(request, "formula");
  Code body = join("constexpr int kLanes = ", lanes, ";\nconst auto at = locate(index, ",
                   writer.sizes(walk.shape), ");\n");
  std::vector<Code> operands;
  uint32_t may_overwrite = 0;
  for (size_t i = 0; i < count; ++i) {
    const bool is_dense = (walk.strides[i].back() *= lanes) != 0,
               is_whole = request.input(i).size() == type.size();
    const Code offset =
        is_whole ? "index * kLanes" : join("offset_of(at, ", writer.ints(walk.strides[i]), ")");
    body += join("const auto x", i, " = read<", is_dense ? lanes : 1, ">(", writer.input(i), " + ", offset,
                 ");\n");
    operands.push_back(join("x", i, is_dense ? ".lane[lane]" : ".lane[0]"));
    if (is_whole && request.input(i).bytes() == type.bytes()) may_overwrite |= 1U << i;
  }
  body += join("write(", writer.result(), " + index * kLanes, make_pack<kLanes>([&](int lane) {\n",
               value_of(writer, request, operands), ";\n}))");
  return {"formula", {writer.for_each(type.size() / lanes, body)}, 0, may_overwrite};
}

}  // namespace hr::cuda
