// Matrix products.
#include <span>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_matmul(Builder& b, const NodeContext& node) { return {b.matmul(node.input(0), node.input(1))}; }

// From opset 29 on, the first factor may have any rank.
Value gemm_factor(Builder& b, const NodeContext& node, size_t input) {
  const Value x = node.input(input);
  if (b.rank(x) != 2 && (input == 1 || node.opset() < 29))
    fail<ShapeError>("it needs matrices, but got shape ", b.shape(x));
  return node.flag(input == 0 ? "transA" : "transB") ? transpose_matrices(b, x) : x;
}

Values lower_gemm(Builder& b, const NodeContext& node) {
  const Value a = gemm_factor(b, node, 0);
  Value y = b.matmul(a, gemm_factor(b, node, 1));

  const double alpha = node.number("alpha", 1);
  const double beta = node.has(2) ? node.number("beta", 1) : 0;
  const DType dtype = b.dtype(y);
  // Integers are scaled in float64, since alpha and beta may be fractions.
  const bool is_unscaled = alpha == 1 && (beta == 0 || beta == 1);
  const DType working = is_float(dtype) || is_unscaled ? dtype : DType::kFloat64;
  y = b.mul(b.cast(y, working), alpha);
  if (beta != 0) {
    const Value bias = b.mul(b.cast(node.input(2), working), beta);
    y = b.add(y, b.broadcast(bias, b.shape(y)));
  }
  return {b.cast(y, dtype)};
}

// Every row is multiplied by every group's weights, and the chosen results are kept. That reads each weight
// once.
Values lower_grouped_matmul(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1});
  const Axes depth_first = node.flag("transB") ? Axes{2, 0, 1} : Axes{1, 0, 2};
  const Value w = b.transpose(node.input(1, {-1, -1, -1}), depth_first);
  const int64_t rows = b.shape(x)[0];
  const int64_t depth = b.shape(w)[0];
  const int64_t groups = b.shape(w)[1];
  const int64_t columns = b.shape(w)[2];

  Value all = b.matmul(x, b.reshape(w, {depth, groups * columns}));
  if (node.has(3)) all = b.add(all, b.reshape(node.input(3, {groups, columns}), {groups * columns}));
  all = b.reshape(all, {rows, groups, columns});
  const Value chosen = b.expand(node.input(2, {rows, -1}), 2);
  return {b.emit(Op::kGatherNd, {all, chosen}, ir::AlongAxis{1})};
}

}  // namespace

std::span<const Lowering> product_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Gemm",
       .since = 7,
       .code = lower_gemm,
       .inputs = {2, 3},
       .attributes = "alpha:float beta:float transA:int transB:int"},
      {.op = "GroupedMatMul",
       .since = 29,
       .code = lower_grouped_matmul,
       .inputs = {3, 4},
       .attributes = "transB:int"},
      {.op = "MatMul", .since = 1, .code = lower_matmul, .inputs = {2, 2}},
  };
  return kTable;
}

}  // namespace hr::lower
