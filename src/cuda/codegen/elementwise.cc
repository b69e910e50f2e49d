// Single operations and formulas: a thread reads a pack of each operand, and writes one.
#include "base/dtype_traits.h"
#include "cuda/codegen/generators.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/strided_shape.h"

namespace hr::cuda {
namespace {

using ir::Op;

// The operands have been widened from `dtype`.
Code operation_code(KernelWriter& writer, Op op, std::vector<Code> operands, const ir::Bounds& bounds,
                    DType dtype) {
  const bool changes_nothing = op == Op::kCast || (traits(op).is_rounding && !is_float(dtype));
  if (changes_nothing || op == Op::kClamp) return clamped(writer, operands[0], bounds);
  if ((op == Op::kDiv || op == Op::kRemainder) && !is_float(dtype))
    operands[1] = call_of(writer.error_reporter() + ".checked_divisor", operands[1]);
  return call_of(function_of(op), comma_list(operands));
}

// Adds a statement for each instruction, and returns the last one's variable. A formula computes in float.
Code formula_code(KernelWriter& writer, const ir::Formula& formula, std::vector<Code> values,
                  Code& statements) {
  for (Code& value : values) value = converted("float", value);
  for (const ir::Formula::Instruction& step : formula.instructions) {
    std::vector<Code> operands;
    for (int i = 0; i < arity(step.op); ++i) operands.push_back(values[step.operands[i]]);
    Code value = operation_code(writer, step.op, operands, step.bounds, DType::kFloat32);
    if (step.dtype == DType::kBool) value += " != 0";
    values.push_back(join("v", values.size()));
    statements += join("  const float ", values.back(), " = ", value, ";\n");
  }
  return values.back();
}

// The body of a function that returns one element of the result.
Code element_code(KernelWriter& writer, const Request& request, std::vector<Code> operands) {
  const ir::Node& node = request.node;
  Code statements;
  Code value;
  if (node.op == Op::kFused) {
    value = formula_code(writer, node.get<ir::Formula>(), operands, statements);
  } else if (node.op == Op::kIota) {
    value = "index * kLanes + lane";
  } else if (node.op == Op::kCast) {
    value = operands[0];
  } else {
    // The first operand of a select is its condition.
    const DType dtype = request.input(operands.size() - 1).dtype;
    for (Code& operand : operands) operand = converted(wide_type_of(dtype), operand);
    const ir::Bounds bounds = node.op == Op::kClamp ? node.get<ir::Bounds>() : ir::Bounds();
    value = operation_code(writer, node.op, operands, bounds, dtype);
  }
  return join(statements, "  return ", converted(type_of(node.type.dtype), value), ";\n");
}

}  // namespace

NodeWork elementwise(const Request& request) {
  const ir::Type& type = request.node.type;
  const size_t operand_count = request.node.inputs.size();
  StridedShape packs = {type.shape};
  for (size_t i = 0; i < operand_count; ++i)
    packs.strides.push_back(broadcast_strides(request.input(i).shape, type.shape));
  packs = packs.coalesced();
  const int64_t lanes = lanes_for(packs.shape.back());
  packs.shape.back() /= lanes;
  for (Strides& strides : packs.strides) strides.back() *= lanes;

  KernelWriter writer(request, "formula");
  Code body = join("constexpr int kLanes = ", lanes, ";\n");
  body += join("const auto at = locate(index, ", writer.sizes(packs.shape), ");\n");
  std::vector<Code> operands;
  uint32_t may_overwrite = 0;
  for (size_t i = 0; i < operand_count; ++i) {
    const bool is_broadcast = request.input(i).size() != type.size();
    const bool varies_by_lane = packs.strides[i].back() != 0;
    const Code offset =
        is_broadcast ? call_of("offset_of", "at", writer.ints(packs.strides[i])) : "index * kLanes";
    const Code read = template_of("read", varies_by_lane ? lanes : 1);
    body += join("const auto x", i, " = ", call_of(read, join(writer.input(i), " + ", offset)), ";\n");
    operands.push_back(join("x", i, varies_by_lane ? ".lane[lane]" : ".lane[0]"));
    if (!is_broadcast && request.input(i).bytes() == type.bytes()) may_overwrite |= 1U << i;
  }
  const Code pack =
      join("make_pack<kLanes>([&](int lane) {\n", element_code(writer, request, operands), "})");
  body += call_of("write", writer.result() + " + index * kLanes", pack);
  return {.name = "formula",
          .actions = {writer.for_each(type.size() / lanes, body)},
          .may_overwrite = may_overwrite};
}

}  // namespace hr::cuda
