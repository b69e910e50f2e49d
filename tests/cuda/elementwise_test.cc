#include "cuda/harness.h"
#include "passes/passes.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Value;

Tensor edge_values(DType dtype) {
  const std::vector<double> floats = {0,     -0.0, 1,   -1,  0.5,  -0.5,     2.5,       3,  -7.25,
                                      1e-20, 20,   -20, 300, 1e30, INFINITY, -INFINITY, NAN};
  const std::vector<int64_t> integers = {0,  1,   -1,   2,     3,         -7,        8,        63,
                                         64, 127, -128, 40000, INT32_MIN, INT64_MAX, INT64_MIN};
  return convert(is_float(dtype) ? Tensor::of(floats) : Tensor::of(integers), dtype);
}

// Those of one or two operands that have no attributes.
std::vector<Op> elementwise_ops_except(ir::OperandTypes left_out) {
  std::vector<Op> ops;
  for (const Op op : ir::all_ops()) {
    const bool needs_more = op == Op::kCast || op == Op::kClamp || ir::arity(op) > 2;
    if (is_elementwise(op) && !needs_more && traits(op).operand_types != left_out) ops.push_back(op);
  }
  return ops;
}

// Every edge value against every other.
void expect_operations(DType dtype, const std::vector<Op>& ops, double tolerance) {
  const Tensor values = edge_values(dtype);
  TestBuilder b;
  const Value x = b.next_input({values.size(), 1}, dtype);
  const Value y = b.next_input({values.size()}, dtype);
  const Value divisor = is_float(dtype) ? y : b.select(b.equal(y, b.scalar(dtype, 0)), b.scalar(dtype, 5), y);
  ir::Values outputs;
  for (const Op op : ops) {
    const bool divides = op == Op::kDiv || op == Op::kRemainder;
    outputs.push_back(arity(op) == 1 ? b.unary(op, y) : b.binary(op, x, divides ? divisor : y));
  }
  expect_matches(std::move(b).finish(outputs), {values.reshaped({values.size(), 1}), values}, "formula",
                 tolerance);
}

TEST(CudaElementwise, FloatOperationsMatchOnEdgeValues) {
  using enum Op;
  expect_operations(DType::kFloat32, elementwise_ops_except(ir::OperandTypes::kIntegers), 2e-6);
  expect_operations(DType::kFloat64,
                    {kErf, kTanh, kSigmoid, kGelu, kGeluTanh, kSilu, kHardSwish, kDiv, kRemainder, kPow},
                    1e-13);
}

TEST(CudaElementwise, IntegerOperationsWrapAsTheReferenceDoes) {
  using enum Op;
  expect_operations(DType::kInt64, elementwise_ops_except(ir::OperandTypes::kFloats), 0);
  expect_operations(DType::kUInt64, {kDiv, kRemainder, kPow, kShiftRight, kMin}, 0);
  expect_operations(DType::kInt8, {kMul, kDiv, kShiftLeft, kShiftRight}, 0);
}

TEST(CudaElementwise, CastsRoundTruncateAndWrap) {
  using enum DType;
  for (const auto& [from, targets] : std::map<DType, std::vector<DType>>{
           {kFloat32, {kFloat16, kBFloat16, kInt8, kUInt8, kInt32, kInt64, kUInt64, kBool}},
           {kFloat16, {kFloat32, kInt16}},
           {kBFloat16, {kFloat64}},
           {kInt64, {kFloat32, kFloat16, kUInt16, kBool}},
           {kBool, {kFloat32, kUInt32}}}) {
    const Tensor values = edge_values(from);
    TestBuilder b;
    const Value x = b.next_input(values.shape(), from);
    ir::Values outputs;
    for (const DType to : targets) outputs.push_back(b.cast(x, to));
    expect_matches(std::move(b).finish(outputs), {values}, "formula", 0);
  }
}

TEST(CudaElementwise, AFormulaBroadcastsEachOperandInItsOwnWay) {
  for (const int64_t columns : {1, 7, 260}) {
    TestBuilder b;
    const Value x = b.next_input({3, 5, columns});
    const Value row = b.next_input({columns});
    const Value column = b.next_input({3, 1, 1}, DType::kInt64);
    const Value sum = b.add(b.mul(x, row), b.cast(column, DType::kFloat32));
    const Value result = b.select(b.less(sum, x), b.clamp(sum, -0.5F, 0.25F), b.unary(Op::kTanh, x));
    const ir::Program program = ir::remove_dead_code(ir::fuse_elementwise(std::move(b).finish({result})));
    ASSERT_EQ(program.nodes.back().op, Op::kFused);
    expect_matches(program, Random(1).inputs_for(program), "formula", 1e-6);
  }
}

TEST(CudaElementwise, CountsInARangeTooLargeToKeep) {
  TestBuilder b;
  expect_matches(b, {b.add(b.iota(DType::kInt32, 70'000), b.next_input({1}, DType::kInt32))}, "formula", 0);
}

}  // namespace
}  // namespace hr::cuda
