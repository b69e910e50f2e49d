// The gradients of operations that combine elements along axes.
#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

using ir::Cumulative;
using ir::Reduction;

Value reduce_gradient(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& reduction = ctx.node.get<Reduction>();
  const Value x = ctx.input(0);
  const auto count_true = [&](Value flags) {
    return b.reduce(Reduction::kSum, b.cast(flags, b.dtype(x)), reduction.axes);
  };
  if (reduction.kind == Reduction::kSum) return b.broadcast(ctx.grad, b.shape(x));
  if (reduction.kind == Reduction::kMean) {
    const int64_t count = product(permute(b.shape(x), reduction.axes));
    return b.broadcast(b.div(ctx.grad, static_cast<double>(count)), b.shape(x));
  }
  if (reduction.kind == Reduction::kProduct) {
    // Each factor gets the product of the others, which is 0 if there is a zero among them.
    const Value is_zero = ctx.equals(x, 0);
    const Value factors = b.select(is_zero, ctx.number(1), x);
    const Value has_no_other_zero = b.equal(count_true(is_zero), b.cast(is_zero, b.dtype(x)));
    const Value products = b.mul(ctx.grad, b.reduce(Reduction::kProduct, factors, reduction.axes));
    return ctx.where(has_no_other_zero, b.div(products, factors));
  }
  // All that equal the minimum or maximum share its gradient.
  const Value is_extreme = b.equal(x, ctx.result);
  return ctx.where(is_extreme, b.div(ctx.grad, count_true(is_extreme)));
}

Value cumulative_gradient(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& cumulative = ctx.node.get<Cumulative>();
  const int64_t axis = cumulative.axis;
  const Value x = ctx.input(0);
  const auto from_start = [&](Cumulative::Kind kind, Value of) {
    return b.emit(Op::kCumulate, {of}, Cumulative{kind, axis});
  };
  const auto from_end = [&](Cumulative::Kind kind, Value of) {
    return b.reverse(from_start(kind, b.reverse(of, {axis})), {axis});
  };
  if (cumulative.kind == Cumulative::kSum) return from_end(Cumulative::kSum, ctx.grad);
  if (cumulative.kind == Cumulative::kLogSumExp) {
    // It is summed as logarithms, so the gradient's positive and negative parts go separately.
    const auto positive_part = [&](Value g) {
      const Value logs = b.sub(b.unary(Op::kLog, b.max(g, ctx.number(0))), ctx.result);
      return b.unary(Op::kExp, b.add(x, from_end(Cumulative::kLogSumExp, logs)));
    };
    return b.sub(positive_part(ctx.grad), positive_part(b.unary(Op::kNeg, ctx.grad)));
  }
  // In a running product, nothing after the first zero has any effect.
  const Value is_zero = ctx.equals(x, 0);
  const Value zeros_so_far = from_start(Cumulative::kSum, b.cast(is_zero, b.dtype(x)));
  const Value is_first_zero = b.min(is_zero, ctx.equals(zeros_so_far, 1));
  const Value without_first_zero =
      from_start(Cumulative::kProduct, b.select(is_first_zero, ctx.number(1), x));
  const Value at_first_zero = from_end(Cumulative::kSum, b.mul(ctx.grad, without_first_zero));
  const Value before_first_zero = b.div(from_end(Cumulative::kSum, b.mul(ctx.grad, ctx.result)), x);
  return b.select(is_first_zero, at_first_zero, ctx.where(ctx.equals(zeros_so_far, 0), before_first_zero));
}

// A wholly masked row is NaN. The loss is finite only if the model drops that row, which then has no effect.
Value softmax_gradient(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto sum = [&](Value x) { return b.reduce(Reduction::kSum, x, {b.rank(x) - 1}); };
  Value gradient;
  if (ctx.node.get<ir::Softmax>().log) {
    gradient = b.sub(ctx.grad, b.mul(b.unary(Op::kExp, ctx.result), sum(ctx.grad)));
  } else {
    gradient = b.mul(b.sub(ctx.grad, sum(b.mul(ctx.grad, ctx.result))), ctx.result);
  }
  return ctx.where(b.equal(ctx.result, ctx.result), gradient);
}

// Until later passes, a scale and a shift are nodes of their own.
Value layer_norm_gradient(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto mean = [&](Value x) { return b.reduce(Reduction::kMean, x, {b.rank(x) - 1}); };
  const auto& norm = ctx.node.get<ir::Norm>();
  const auto centre = [&](Value x) { return norm.centres ? b.sub(x, mean(x)) : x; };
  const Value centred = centre(ctx.input(0));
  const Value variance = mean(b.mul(centred, centred));
  const Value deviation = b.unary(Op::kSqrt, b.add(variance, norm.epsilon));
  const Value through_variance = b.mul(ctx.result, mean(b.mul(ctx.grad, ctx.result)));
  const Value projected = b.sub(centre(ctx.grad), through_variance);
  return b.mul(projected, b.div(ctx.number(1), deviation));
}

Value pool_gradient(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& pool = ctx.node.get<ir::Pool>();
  const Shape& image = b.shape(ctx.input(0));
  if (pool.kind == ir::Pool::kMax) {
    const Value indices = b.emit(Op::kMaxPoolIndices, {ctx.input(0)}, pool);
    return b.emit(Op::kWindowGradient, {ctx.grad, indices},
                  ir::WindowGradient{pool.window, image, /*is_max_pool=*/true});
  }
  // Pooling a plane of ones shows what each window divides by, whatever its padding.
  Shape plane = image;
  plane.front() = 1;
  plane.back() = 1;
  const Value ones = b.filled(b.dtype(ctx.grad), plane, 1);
  const Value pixel_counts = b.emit(Op::kPool, {ones}, ir::Pool{ir::Pool::kSum, pool.window});
  const Value pixel_share = b.div(b.emit(Op::kPool, {ones}, pool), b.max(pixel_counts, ctx.number(1)));
  const Value taps = b.filled(b.dtype(ctx.grad), {product(pool.window.taps), image.back()}, 1);
  return b.emit(Op::kWindowGradient, {b.mul(ctx.grad, pixel_share), taps},
                ir::WindowGradient{pool.window, image, /*is_max_pool=*/false});
}

Value fourier_gradient(const RuleContext& ctx) {
  const bool inverse = ctx.node.get<ir::Fourier>().inverse;
  const Shape& shape = ctx.node.type.shape;
  const auto points = static_cast<double>(shape[shape.size() - 2]);
  return ctx.b.mul(ctx.b.emit(Op::kFourier, {ctx.grad}, ir::Fourier{!inverse}),
                   inverse ? 1 / points : points);
}

}  // namespace

bool reduction_rule(const RuleContext& ctx) {
  switch (ctx.node.op) {
    case Op::kReduce: ctx.add_gradient(0, reduce_gradient(ctx)); break;
    case Op::kCumulate: ctx.add_gradient(0, cumulative_gradient(ctx)); break;
    case Op::kSoftmax: ctx.add_gradient(0, softmax_gradient(ctx)); break;
    case Op::kLayerNorm: ctx.add_gradient(0, layer_norm_gradient(ctx)); break;
    case Op::kBatchNorm: batch_norm_rule(ctx); break;
    case Op::kPool: ctx.add_gradient(0, pool_gradient(ctx)); break;
    case Op::kFourier: ctx.add_gradient(0, fourier_gradient(ctx)); break;
    default: return false;
  }
  return true;
}

}  // namespace hr::autodiff
