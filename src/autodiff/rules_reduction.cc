// The gradients of operations that combine elements along axes.
#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

using ir::Cumulative;
using ir::Reduction;

Value reduce_gradient(const Site& s) {
  Builder& b = s.b;
  const auto& reduction = s.node.get<Reduction>();
  const Value x = s.in(0);
  const auto count_true = [&](Value flags) {
    return b.reduce(Reduction::kSum, b.cast(flags, b.dtype(x)), reduction.axes);
  };
  if (reduction.kind == Reduction::kSum) return b.broadcast(s.g, b.shape(x));
  if (reduction.kind == Reduction::kMean) {
    const int64_t count = product(permute(b.shape(x), reduction.axes));
    return b.broadcast(b.div(s.g, static_cast<double>(count)), b.shape(x));
  }
  if (reduction.kind == Reduction::kProduct) {
    // Each factor gets the product of the others, which is 0 if there is a zero among them.
    const Value is_zero = s.is(x, 0);
    const Value factors = b.select(is_zero, s.number(1), x);
    const Value has_no_other_zero = b.equal(count_true(is_zero), b.cast(is_zero, b.dtype(x)));
    const Value products = b.mul(s.g, b.reduce(Reduction::kProduct, factors, reduction.axes));
    return s.where(has_no_other_zero, b.div(products, factors));
  }
  // All that equal the minimum or maximum share its gradient.
  const Value is_extreme = b.equal(x, s.y);
  return s.where(is_extreme, b.div(s.g, count_true(is_extreme)));
}

Value cumulative_gradient(const Site& s) {
  Builder& b = s.b;
  const auto& cumulative = s.node.get<Cumulative>();
  const int64_t axis = cumulative.axis;
  const Value x = s.in(0);
  const auto from_start = [&](Cumulative::Kind kind, Value of) {
    return b.emit(Op::kCumulate, {of}, Cumulative{kind, axis});
  };
  const auto from_end = [&](Cumulative::Kind kind, Value of) {
    return b.reverse(from_start(kind, b.reverse(of, {axis})), {axis});
  };
  if (cumulative.kind == Cumulative::kSum) return from_end(Cumulative::kSum, s.g);
  if (cumulative.kind == Cumulative::kLogSumExp) {
    // It is summed as logarithms, so the gradient's positive and negative parts go separately.
    const auto positive_part = [&](Value g) {
      const Value logs = b.sub(b.unary(Op::kLog, b.max(g, s.number(0))), s.y);
      return b.unary(Op::kExp, b.add(x, from_end(Cumulative::kLogSumExp, logs)));
    };
    return b.sub(positive_part(s.g), positive_part(b.unary(Op::kNeg, s.g)));
  }
  // In a running product, nothing after the first zero has any effect.
  const Value is_zero = s.is(x, 0);
  const Value zeros_so_far = from_start(Cumulative::kSum, b.cast(is_zero, b.dtype(x)));
  const Value is_first_zero = b.min(is_zero, s.is(zeros_so_far, 1));
  const Value without_first_zero = from_start(Cumulative::kProduct, b.select(is_first_zero, s.number(1), x));
  const Value at_first_zero = from_end(Cumulative::kSum, b.mul(s.g, without_first_zero));
  const Value before_first_zero = b.div(from_end(Cumulative::kSum, b.mul(s.g, s.y)), x);
  return b.select(is_first_zero, at_first_zero, s.where(s.is(zeros_so_far, 0), before_first_zero));
}

// A wholly masked row is NaN. The loss is finite only if the model drops that row, which then has no effect.
Value softmax_gradient(const Site& s) {
  Builder& b = s.b;
  const auto sum = [&](Value x) { return b.reduce(Reduction::kSum, x, {b.rank(x) - 1}); };
  Value gradient;
  if (s.node.get<ir::Softmax>().log) {
    gradient = b.sub(s.g, b.mul(b.unary(Op::kExp, s.y), sum(s.g)));
  } else {
    gradient = b.mul(b.sub(s.g, sum(b.mul(s.g, s.y))), s.y);
  }
  return s.where(b.equal(s.y, s.y), gradient);
}

// Until later passes, a scale and a shift are nodes of their own.
Value layer_norm_gradient(const Site& s) {
  Builder& b = s.b;
  const auto mean = [&](Value x) { return b.reduce(Reduction::kMean, x, {b.rank(x) - 1}); };
  const Value centred = b.sub(s.in(0), mean(s.in(0)));
  const Value variance = mean(b.mul(centred, centred));
  const Value deviation = b.unary(Op::kSqrt, b.add(variance, s.node.get<ir::Norm>().epsilon));
  const Value through_variance = b.mul(s.y, mean(b.mul(s.g, s.y)));
  const Value through_mean = mean(s.g);
  const Value projected = b.sub(b.sub(s.g, through_mean), through_variance);
  return b.mul(projected, b.div(s.number(1), deviation));
}

Value pool_gradient(const Site& s) {
  Builder& b = s.b;
  const auto& pool = s.node.get<ir::Pool>();
  const Shape& image = b.shape(s.in(0));
  if (pool.kind == ir::Pool::kMax) {
    const Value indices = b.emit(Op::kMaxPoolIndices, {s.in(0)}, pool);
    return b.emit(Op::kWindowGradient, {s.g, indices},
                  ir::WindowGradient{pool.window, image, /*is_max_pool=*/true});
  }
  // Pooling a plane of ones shows what each window divides by, whatever its padding.
  Shape plane = image;
  plane.front() = 1;
  plane.back() = 1;
  const Value ones = b.filled(b.dtype(s.g), plane, 1);
  const Value pixel_counts = b.emit(Op::kPool, {ones}, ir::Pool{ir::Pool::kSum, pool.window});
  const Value pixel_share = b.div(b.emit(Op::kPool, {ones}, pool), b.max(pixel_counts, s.number(1)));
  const Value taps = b.filled(b.dtype(s.g), {product(pool.window.taps), image.back()}, 1);
  return b.emit(Op::kWindowGradient, {b.mul(s.g, pixel_share), taps},
                ir::WindowGradient{pool.window, image, /*is_max_pool=*/false});
}

Value fourier_gradient(const Site& s) {
  const bool inverse = s.node.get<ir::Fourier>().inverse;
  const Shape& shape = s.node.type.shape;
  const auto points = static_cast<double>(shape[shape.size() - 2]);
  return s.b.mul(s.b.emit(Op::kFourier, {s.g}, ir::Fourier{!inverse}), inverse ? 1 / points : points);
}

}  // namespace

bool reduction_rule(const Site& s) {
  switch (s.node.op) {
    case Op::kReduce: s.give(0, reduce_gradient(s)); break;
    case Op::kCumulate: s.give(0, cumulative_gradient(s)); break;
    case Op::kSoftmax: s.give(0, softmax_gradient(s)); break;
    case Op::kLayerNorm: s.give(0, layer_norm_gradient(s)); break;
    case Op::kBatchNorm: batch_norm_rule(s); break;
    case Op::kPool: s.give(0, pool_gradient(s)); break;
    case Op::kFourier: s.give(0, fourier_gradient(s)); break;
    default: return false;
  }
  return true;
}

}  // namespace hr::autodiff
