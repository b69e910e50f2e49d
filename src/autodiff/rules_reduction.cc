#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

using ir::Reduction, ir::Cumulative;

Value reduce_gradient(const Site& s) {
  Builder& b = s.b;
  const auto& reduction = s.node.get<Reduction>();
  const Value x = s.in(0);
  const auto count_of = [&](Value flags) {
    return b.reduce(Reduction::kSum, b.cast(flags, b.dtype(x)), reduction.axes);
  };
  if (reduction.kind == Reduction::kSum) return b.broadcast(s.g, b.shape(x));
  if (reduction.kind == Reduction::kMean)
    return b.broadcast(b.div(s.g, static_cast<double>(product(permute(b.shape(x), reduction.axes)))),
                       b.shape(x));
  if (reduction.kind != Reduction::kProduct)
    return s.where(b.equal(x, s.y), b.div(s.g, count_of(b.equal(x, s.y))));
  // The product of the others, which is 0 if there is a zero among them.
  const Value is_zero = s.is(x, 0), nonzero = b.select(is_zero, s.number(1), x);
  return s.where(b.equal(count_of(is_zero), b.cast(is_zero, b.dtype(x))),
                 b.div(b.mul(s.g, b.reduce(Reduction::kProduct, nonzero, reduction.axes)), nonzero));
}

Value running_gradient(const Site& s) {
  Builder& b = s.b;
  const int64_t axis = s.node.get<Cumulative>().axis;
  const Value x = s.in(0);
  const auto run = [&](Cumulative::Kind kind, Value of) {
    return b.emit(Op::kCumulate, {of}, Cumulative{kind, axis});
  };
  const auto from_end = [&](Cumulative::Kind kind, Value of) {
    return b.reverse(run(kind, b.reverse(of, {axis})), {axis});
  };
  if (s.node.get<Cumulative>().kind == Cumulative::kSum) return from_end(Cumulative::kSum, s.g);
  if (s.node.get<Cumulative>().kind == Cumulative::kLogSumExp) {
    const auto positive_part = [&](Value g) {
      const Value logs = b.sub(b.unary(Op::kLog, b.max(g, s.number(0))), s.y);
      return b.unary(Op::kExp, b.add(x, from_end(Cumulative::kLogSumExp, logs)));
    };
    return b.sub(positive_part(s.g), positive_part(b.unary(Op::kNeg, s.g)));
  }
  // Nothing after the first zero has any effect.
  const Value zeros = run(Cumulative::kSum, b.cast(s.is(x, 0), b.dtype(x))),
              is_first = b.min(s.is(x, 0), s.is(zeros, 1));
  const Value without_first = run(Cumulative::kProduct, b.select(is_first, s.number(1), x));
  return b.select(is_first, from_end(Cumulative::kSum, b.mul(s.g, without_first)),
                  s.where(s.is(zeros, 0), b.div(from_end(Cumulative::kSum, b.mul(s.g, s.y)), x)));
}

// A wholly masked row is NaN. The loss is finite only if the model drops that row, which then has no effect.
Value softmax_gradient(const Site& s) {
  Builder& b = s.b;
  const auto sum = [&](Value x) { return b.reduce(Reduction::kSum, x, {b.rank(x) - 1}); };
  const Value gradient = s.node.get<ir::Softmax>().log ? b.sub(s.g, b.mul(b.unary(Op::kExp, s.y), sum(s.g)))
                                                       : b.mul(b.sub(s.g, sum(b.mul(s.g, s.y))), s.y);
  return s.where(b.equal(s.y, s.y), gradient);
}

// Until later passes, a scale and a shift are nodes of their own.
Value layer_norm_gradient(const Site& s) {
  Builder& b = s.b;
  const auto mean = [&](Value x) { return b.reduce(Reduction::kMean, x, {b.rank(x) - 1}); };
  const Value centred = b.sub(s.in(0), mean(s.in(0)));
  const Value deviation =
      b.unary(Op::kSqrt, b.add(mean(b.mul(centred, centred)), s.node.get<ir::Norm>().epsilon));
  return b.mul(b.sub(b.sub(s.g, mean(s.g)), b.mul(s.y, mean(b.mul(s.g, s.y)))),
               b.div(s.number(1), deviation));
}

Value pool_gradient(const Site& s) {
  Builder& b = s.b;
  const auto& pool = s.node.get<ir::Pool>();
  const Shape& image = b.shape(s.in(0));
  if (pool.kind == ir::Pool::kMax)
    return b.emit(Op::kWindowGradient, {s.g, b.emit(Op::kMaxPoolIndices, {s.in(0)}, pool)},
                  ir::WindowGradient{pool.window, image, true});
  Shape plane = image;
  plane[0] = plane.back() = 1;
  const Value ones = b.filled(b.dtype(s.g), plane, 1),
              counts = b.max(b.emit(Op::kPool, {ones}, ir::Pool{ir::Pool::kSum, pool.window}), s.number(1));
  const Value weights = b.filled(b.dtype(s.g), {product(pool.window.taps), image.back()}, 1);
  return b.emit(Op::kWindowGradient, {b.mul(s.g, b.div(b.emit(Op::kPool, {ones}, pool), counts)), weights},
                ir::WindowGradient{pool.window, image, false});
}

Value fourier_gradient(const Site& s) {
  const bool inverse = s.node.get<ir::Fourier>().inverse;
  const auto points = static_cast<double>(s.node.type.shape.end()[-2]);
  return s.b.mul(s.b.emit(Op::kFourier, {s.g}, ir::Fourier{!inverse}), inverse ? 1 / points : points);
}

}  // namespace

bool reduction_rule(const Site& s) {
  switch (s.node.op) {
    case Op::kReduce: s.give(0, reduce_gradient(s)); break;
    case Op::kCumulate: s.give(0, running_gradient(s)); break;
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
