#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

Values lower_matmul(Builder& b, const NodeContext& node) {
  const Value quantised = multiply_codes(b, node.input(0), node.input(1), false);
  return {quantised ? quantised : b.matmul(node.input(0), node.input(1))};
}

Values lower_gemm(Builder& b, const NodeContext& node) {
  const auto factor = [&](size_t i, std::string_view transposed) {
    const Value x = node.input(i);
    const int64_t rank = b.rank(x);
    if (rank != 2 && (i == 1 || node.opset() < 29))
      fail<ShapeError>("it needs matrices, but got shape ", b.shape(x));
    return node.flag(transposed) && rank > 1 ? b.move_axis(x, rank - 1, rank - 2) : x;
  };
  const double alpha = node.number("alpha", 1), beta = node.has(2) ? node.number("beta", 1) : 0;
  Value product = multiply_codes(b, factor(0, "transA"), node.input(1), node.flag("transB"));
  if (!product) product = b.matmul(factor(0, "transA"), factor(1, "transB"));
  const DType dtype = b.dtype(product);
  const DType working = is_float(dtype) || (alpha == 1 && (beta == 0 || beta == 1)) ? dtype : DType::kFloat64;
  Value y = b.mul(b.cast(product, working), alpha);
  if (beta != 0) y = b.add(y, b.broadcast(b.mul(b.cast(node.input(2), working), beta), b.shape(y)));
  return {b.cast(y, dtype)};
}

// Every row meets every group, and the chosen results are kept. That reads each weight once.
Values lower_grouped_matmul(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1});
  const Value w =
      b.transpose(node.input(1, {-1, -1, -1}), node.flag("transB") ? Axes{2, 0, 1} : Axes{1, 0, 2});
  const int64_t rows = b.shape(x)[0], groups = b.shape(w)[1], columns = b.shape(w)[2];
  Value all = b.matmul(x, b.reshape(w, {b.shape(w)[0], groups * columns}));
  if (node.has(3)) all = b.add(all, b.reshape(node.input(3, {groups, columns}), {groups * columns}));
  return {b.emit(Op::kGatherNd,
                 {b.reshape(all, {rows, groups, columns}), b.expand(node.input(2, {rows, -1}), 2)},
                 ir::AlongAxis{1})};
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
