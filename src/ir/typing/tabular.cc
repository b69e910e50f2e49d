// The types of the operations of classical machine learning.
#include "base/fail.h"
#include "ir/forest.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

Type forest(const Node& node, const Operands& in) {
  const auto& attrs = node.get<Forest>();
  const Type& x = in[ForestOperand::kRows];
  HR_ASSERT(x.rank() == 2 && (x.dtype == DType::kFloat32 || x.dtype == DType::kFloat64));
  HR_ASSERT(in[ForestOperand::kLeaves].dtype == x.dtype && x.shape[1] >= attrs.features);
  return {x.dtype, {x.shape[0], attrs.targets}};
}

Type find_among_keys(const Node&, const Operands& in) {
  expect_same_dtype(in[0], in[1]);
  const DType dtype = in[0].dtype;
  HR_ASSERT(dtype == DType::kInt64 || dtype == DType::kFloat64 || dtype == DType::kStringId);
  return {DType::kInt64, in[0].shape};
}

Type distances(const Node&, const Operands& in) {
  expect_same_dtype(in[0], in[1]);
  if (in[0].dtype != DType::kFloat32 && in[0].dtype != DType::kFloat64)
    fail<ModelError>("it needs float32 or float64, but got ", in[0].dtype);
  HR_ASSERT(in[0].rank() == 2 && in[1].rank() == 2 && in[0].shape[1] == in[1].shape[0]);
  return {in[0].dtype, {in[0].shape[0], in[1].shape[1]}};
}

Type couple(const Node& node, const Operands& in) {
  const int64_t classes = node.get<Coupling>().classes;
  HR_ASSERT(in[0].dtype == DType::kFloat32 && in[0].rank() == 2);
  HR_ASSERT(in[0].shape[1] == classes * (classes - 1) / 2);
  return {DType::kFloat32, {in[0].shape[0], classes}};
}

Type sum_in_order(const Node&, const Operands& in) {
  HR_ASSERT(in[0].dtype == DType::kFloat32 && in[0].rank() == 2);
  return {DType::kFloat32, {in[0].shape[0], 1}};
}

}  // namespace

Rule tabular_rule(Op op) {
  switch (op) {
    case Op::kForest: return forest;
    case Op::kFind: return find_among_keys;
    case Op::kDistances: return distances;
    case Op::kCouple: return couple;
    case Op::kSumInOrder: return sum_in_order;
    default: return nullptr;
  }
}

}  // namespace hr::ir::typing
