// The types of sources, of element-wise operations, and of those on quantised values.
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

Type input(const Node& node, const Operands&) { return node.type; }

Type constant(const Node& node, const Operands&) {
  const Tensor& tensor = node.get<Literal>().tensor;
  return {tensor.dtype(), tensor.shape()};
}

Type iota(const Node& node, const Operands&) { return node.get<Type>(); }

Type random(const Node& node, const Operands& in) {
  HR_ASSERT(in[0] == (Type{DType::kUInt32, {2}}));
  return {node.op == Op::kNoise ? DType::kFloat32 : DType::kFloat64, node.get<Random>().shape};
}

Shape broadcast_all(const Operands& in) {
  Shape shape = in[0].shape;
  for (size_t i = 1; i < in.size(); ++i) {
    if (in[i].shape != shape) shape = broadcast_shapes(shape, in[i].shape);
  }
  return shape;
}

Type elementwise(const Node& node, const Operands& in) {
  const OpTraits& op = traits(node.op);
  HR_ASSERT(static_cast<int>(in.size()) == op.arity);
  if (node.op == Op::kCast) return {node.get<Type>().dtype, in[0].shape};
  if (op.operand_types == OperandTypes::kFloats) expect_float(in[0]);
  if (op.operand_types == OperandTypes::kIntegers && !is_integer(in[0].dtype))
    fail<ModelError>("it needs integers, but got ", in[0].dtype);
  if (node.op == Op::kSelect && in[0].dtype != DType::kBool)
    fail<ModelError>("the condition must be bool, but is ", in[0].dtype);
  if (in.size() > 1) expect_same_dtype(in[in.size() - 2], in.back());
  return {op.is_comparison ? DType::kBool : in.back().dtype, broadcast_all(in)};
}

Type fused(const Node& node, const Operands& in) {
  const auto& instructions = node.get<Formula>().instructions;
  HR_ASSERT(in.size() <= Formula::kMaxInputs);
  HR_ASSERT(!instructions.empty() && instructions.size() <= Formula::kMaxInstructions);
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (const uint8_t operand : instructions[i].operands) HR_ASSERT(operand < in.size() + i);
  }
  return {instructions.back().dtype, broadcast_all(in)};
}

Type quantise(const Node&, const Operands& in) {
  HR_ASSERT(in.size() == 3 && in[0].dtype == DType::kFloat32 && in[1].dtype == DType::kFloat32);
  const DType to = in[2].dtype;
  if (is_float(to) || to == DType::kBool || bits_of(to) > 32)
    fail<ModelError>("it cannot quantise to ", to, "; use an integer type of up to 32 bits");
  return {to, broadcast_all(in)};
}

Type dequantise(const Node&, const Operands& in) {
  HR_ASSERT(in.size() == 3 && in[1].dtype == DType::kFloat32);
  return {DType::kFloat32, broadcast_all(in)};
}

Type requantise(const Node& node, const Operands& in) {
  HR_ASSERT(in[0].rank() > 0 && in[1].shape == Shape{in[0].shape.back()} && in[2].shape == in[1].shape);
  for (const size_t i : {0, 1, 2}) expect_same_dtype(in[i], {DType::kInt32});
  return {node.get<Requantisation>().to, in[0].shape};
}

Type lookup(const Node&, const Operands& in) {
  const Type& table = in[0];
  if (table.shape != Shape(in.size() - 1, 256))
    fail<ModelError>("its table has shape ", table.shape, ", but needs an axis of 256 for each operand");
  for (size_t i = 0; i < in.size(); ++i) {
    if (size_of(in[i].dtype) != 1) fail<ModelError>("it needs bytes, but got ", in[i].dtype);
  }
  HR_ASSERT(in.back().shape == in[1].shape);
  return {table.dtype, in[1].shape};
}

}  // namespace

Rule elementwise_rule(Op op) {
  switch (op) {
    case Op::kInput: return input;
    case Op::kConstant: return constant;
    case Op::kIota: return iota;
    case Op::kRandom:
    case Op::kNoise: return random;
    case Op::kFused: return fused;
    case Op::kQuantise: return quantise;
    case Op::kDequantise: return dequantise;
    case Op::kRequantise: return requantise;
    case Op::kLookup: return lookup;
    default: return is_elementwise(op) ? elementwise : nullptr;
  }
}

}  // namespace hr::ir::typing
