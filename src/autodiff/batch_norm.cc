// Each of these asks for the moments anew, and common subexpressions are merged afterwards.
#include <algorithm>

#include "autodiff/differentiate.h"
#include "autodiff/rules.h"
#include "passes/rewrite.h"

namespace hr::autodiff {
namespace {

int64_t rows_of(const Builder& b, Value x) { return product(b.shape(x), 0, b.rank(x) - 1); }

Value inverse_deviation(Builder& b, const ir::Node& node, const Moments& moments) {
  return b.div(b.scalar_like(moments.mean, 1),
               b.unary(Op::kSqrt, b.add(moments.variance, node.get<ir::Norm>().epsilon)));
}

}  // namespace

// One pass suffices if the values are nearly centred, which the mean of a few rows does.
Moments moments_of(Builder& b, Value x) {
  const int64_t rows = rows_of(b, x), columns = b.shape(x).back(), few = std::min<int64_t>(rows, 31);
  const Value sample = b.slice(b.reshape(x, {rows, columns}), 0, rows / few / 2, few, rows / few);
  const Value centre = b.reshape(b.reduce(ir::Reduction::kMean, sample, {0}), {columns});
  const Value means = b.div(b.emit(Op::kColumnSums, {x, x, centre, centre}), static_cast<double>(rows));
  const Value offset = b.pick(means, 0, 0);
  return {b.add(centre, offset), b.clamp(b.sub(b.pick(means, 0, 1), b.mul(offset, offset)), 0, INFINITY)};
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

void batch_norm_rule(const Site& s) {
  Builder& b = s.b;
  const Value x = s.in(0);
  const Moments moments = moments_of(b, x);
  const Value inverse = inverse_deviation(b, s.node, moments), sums = column_sums(b, s.g, x, moments.mean);
  const Value by_shift = b.pick(sums, 0, 0), by_scale = b.mul(b.pick(sums, 0, 1), inverse);
  const Value scale = b.mul(s.in(1), inverse), share = b.div(scale, -static_cast<double>(rows_of(b, x)));
  const Value slope = b.mul(b.mul(by_scale, inverse), share);
  const Value rest = b.add(b.mul(x, slope), b.sub(b.mul(by_shift, share), b.mul(moments.mean, slope)));
  s.give(0, b.add(b.mul(s.g, scale), rest)), s.give(1, by_scale), s.give(2, by_shift);
}

}  // namespace hr::autodiff
