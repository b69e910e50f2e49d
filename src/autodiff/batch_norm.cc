// Batch norm in training mode. Its forward and backward passes each compute the moments, and a later pass
// merges those as common subexpressions.
#include <algorithm>
#include <cmath>
#include <utility>

#include "autodiff/differentiate.h"
#include "autodiff/rules.h"
#include "passes/rewrite.h"

namespace hr::autodiff {
namespace {

int64_t rows_of(const Builder& b, Value x) { return product(b.shape(x), 0, b.rank(x) - 1); }

Value inverse_deviation(Builder& b, const ir::Node& node, const Moments& moments) {
  const Value deviation = b.unary(Op::kSqrt, b.add(moments.variance, node.get<ir::Norm>().epsilon));
  return b.div(b.scalar_like(deviation, 1), deviation);
}

}  // namespace

// One pass over the values is accurate enough if they are nearly centred. So they are shifted by the mean
// of a few evenly spaced rows.
Moments moments_of(Builder& b, Value x) {
  constexpr int64_t kMaxSampledRows = 31;
  const int64_t rows = rows_of(b, x);
  const int64_t columns = b.shape(x).back();
  const int64_t sampled_rows = std::min(rows, kMaxSampledRows);
  const int64_t step = rows / sampled_rows;
  const Value sample = b.slice(b.reshape(x, {rows, columns}), 0, step / 2, sampled_rows, step);
  const Value centre = b.reshape(b.reduce(ir::Reduction::kMean, sample, {0}), {columns});

  const Value means = b.div(b.emit(Op::kColumnSums, {x, x, centre, centre}), static_cast<double>(rows));
  const Value mean_offset = b.pick(means, 0, 0);
  const Value mean_square = b.pick(means, 0, 1);
  const Value variance = b.sub(mean_square, b.mul(mean_offset, mean_offset));
  return {b.add(centre, mean_offset), b.clamp(variance, 0, INFINITY)};
}

ir::Program expand_batch_norms(ir::Program program) {
  return ir::rewrite(std::move(program), [](ir::Rewriter& b, const ir::Node& node) -> ir::Replacement {
    if (node.op != Op::kBatchNorm) return std::nullopt;
    const Moments moments = moments_of(b, node.inputs[0]);
    const Value scale = b.mul(node.inputs[1], inverse_deviation(b, node, moments));
    const Value shift = b.sub(node.inputs[2], b.mul(moments.mean, scale));
    return b.add(b.mul(node.inputs[0], scale), shift);
  });
}

// The gradient of x is g * scale + x * slope + offset, with one scale, slope and offset for each column.
void batch_norm_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value x = ctx.input(0);
  const Moments moments = moments_of(b, x);
  const Value inverse = inverse_deviation(b, ctx.node, moments);
  const Value sums = column_sums(b, ctx.grad, x, moments.mean);
  const Value shift_gradient = b.pick(sums, 0, 0);
  const Value scale_gradient = b.mul(b.pick(sums, 0, 1), inverse);

  const Value scale = b.mul(ctx.input(1), inverse);
  const Value per_row = b.div(scale, -static_cast<double>(rows_of(b, x)));
  const Value slope = b.mul(b.mul(scale_gradient, inverse), per_row);
  const Value offset = b.sub(b.mul(shift_gradient, per_row), b.mul(moments.mean, slope));
  const Value through_moments = b.add(b.mul(x, slope), offset);
  ctx.add_gradient(0, b.add(b.mul(ctx.grad, scale), through_moments));
  ctx.add_gradient(1, scale_gradient);
  ctx.add_gradient(2, shift_gradient);
}

}  // namespace hr::autodiff
