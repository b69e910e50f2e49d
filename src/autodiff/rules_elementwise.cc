// The gradients of element-wise operations.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <set>

#include "autodiff/rules.h"
#include "base/fail.h"

namespace hr::autodiff {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value activation_slope(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value x = ctx.input(0);
  const Value one = ctx.number(1);
  switch (ctx.node.op) {
    case Op::kTanh: return b.sub(one, b.mul(ctx.result, ctx.result));
    case Op::kSigmoid: return b.mul(ctx.result, b.sub(one, ctx.result));
    case Op::kGelu: {
      // It is x times the normal distribution function.
      const Value bell = b.unary(Op::kExp, b.mul(b.mul(x, x), -0.5));
      const Value density = b.mul(bell, inv_sqrtpi / sqrt2);
      const Value erf = b.unary(Op::kErf, b.mul(x, 1 / sqrt2));
      const Value distribution = b.add(b.mul(erf, 0.5), 0.5);
      return b.add(b.mul(x, density), distribution);
    }
    case Op::kGeluTanh: {
      // It is x * sigmoid(a x + c x^3).
      constexpr double kLinear = 2 * sqrt2 * inv_sqrtpi;
      constexpr double kCubic = 0.044715 * kLinear;
      const Value square = b.mul(x, x);
      const Value gate = b.unary(Op::kSigmoid, b.mul(x, b.add(b.mul(square, kCubic), kLinear)));
      const Value inner_slope = b.add(b.mul(square, 3 * kCubic), kLinear);
      const Value through_gate = b.mul(b.mul(b.sub(one, gate), x), inner_slope);
      return b.mul(gate, b.add(through_gate, 1));
    }
    case Op::kSilu: {
      const Value gate = b.unary(Op::kSigmoid, x);
      return b.mul(gate, b.add(b.mul(b.sub(one, gate), x), 1));
    }
    case Op::kHardSwish: {
      const Value in_middle = b.add(b.mul(x, 1.0 / 3), 0.5);
      return ctx.where(b.less(ctx.number(-3), x), b.select(b.less(x, ctx.number(3)), in_middle, one));
    }
    default: fail<Error>("internal error: the operation ", name_of(ctx.node.op), " has no gradient rule");
  }
}

Value slope(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value x = ctx.input(0);
  const Value one = ctx.number(1);
  const auto inverse_root = [&](Value of) { return b.div(one, b.unary(Op::kSqrt, of)); };
  switch (ctx.node.op) {
    case Op::kNeg: return ctx.number(-1);
    case Op::kAbs: return b.unary(Op::kSign, x);
    case Op::kExp: return ctx.result;
    case Op::kLog: return b.div(one, x);
    case Op::kSin: return b.unary(Op::kCos, x);
    case Op::kCos: return b.unary(Op::kNeg, b.unary(Op::kSin, x));
    case Op::kExpm1: return b.add(ctx.result, 1);
    case Op::kLog1p: return b.div(one, b.add(x, 1));
    case Op::kTan: return b.add(b.mul(ctx.result, ctx.result), 1);
    case Op::kAsin: return inverse_root(b.sub(one, b.mul(x, x)));
    case Op::kAcos: return b.unary(Op::kNeg, inverse_root(b.sub(one, b.mul(x, x))));
    case Op::kAtan: return b.div(one, b.add(b.mul(x, x), 1));
    case Op::kSinh: return b.unary(Op::kCosh, x);
    case Op::kCosh: return b.unary(Op::kSinh, x);
    case Op::kAsinh: return inverse_root(b.add(b.mul(x, x), 1));
    case Op::kAcosh: return inverse_root(b.add(b.mul(x, x), -1));
    case Op::kAtanh: return b.div(one, b.sub(one, b.mul(x, x)));
    case Op::kErf: return b.mul(b.unary(Op::kExp, b.unary(Op::kNeg, b.mul(x, x))), 2 * inv_sqrtpi);
    default: return activation_slope(ctx);
  }
}

// A branch that a select did not take may have an infinite slope, which must not make its zero NaN.
Value unless_unused(const RuleContext& ctx, Value term) {
  return ctx.b.select(ctx.equals(ctx.grad, 0), ctx.grad, term);
}

Value times_unbounded(const RuleContext& ctx, Value factor) {
  return unless_unused(ctx, ctx.b.mul(ctx.grad, factor));
}

// Whether it is a sum of squares or of other powers of sizes, perhaps scaled: what a norm takes the root of.
// A distance's square may also be kept from falling below 0, however it was computed.
bool is_sum_of_powers(const Builder& b, Value value) {
  const auto is_same = [&](Value p, Value q) { return owner_of(b.program(), p) == owner_of(b.program(), q); };
  std::set<int32_t> seen;
  Values pending = {value};
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(next.id).second) continue;
    const ir::Node& node = b.node(next);
    const Values& in = node.inputs;
    switch (node.op) {
      case Op::kAbs: break;
      case Op::kPow:
        if (!(b.number(in[1]).value_or(0) > 1)) pending.push_back(in[0]);
        break;
      case Op::kMax:
        if (!b.is_constant(in[0]) && !b.is_constant(in[1])) return false;
        break;
      case Op::kMin:
      case Op::kMul:
      case Op::kAdd:
        if (node.op == Op::kMul && is_same(in[0], in[1])) break;
        std::ranges::copy_if(in, std::back_inserter(pending), [&](Value x) { return !b.is_constant(x); });
        break;
      case Op::kDiv:
      case Op::kReduce:
      case Op::kPool:
      case Op::kCast:
      case Op::kReshape:
      case Op::kTranspose:
      case Op::kBroadcast: pending.push_back(in[0]); break;
      default: return false;
    }
  }
  return true;
}

// A norm has a corner at 0, where PyTorch gives it a slope of 0. Any other root is infinitely steep there.
Value root_slope(const RuleContext& ctx, Value steepness) {
  return is_sum_of_powers(ctx.b, ctx.input(0))
             ? ctx.b.select(ctx.equals(ctx.input(0), 0), ctx.number(0), steepness)
             : steepness;
}

// The logarithm of 0 stands in the branch that x log x does not take.
void multiplication_rule(const RuleContext& ctx) {
  for (const size_t i : {1, 0}) {
    const Value other = ctx.input(1 - i);
    if (ctx.b.node(owner_of(ctx.b.program(), other)).op == Op::kLog) {
      ctx.add_gradient(i, times_unbounded(ctx, other));
    } else {
      ctx.add_product_gradient(i, ctx.grad, other);
    }
  }
}

void division_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value quotient = b.div(ctx.grad, ctx.input(1));
  const bool may_divide_by_zero = b.number(ctx.input(1)).value_or(0) == 0;
  ctx.add_gradient(0, may_divide_by_zero ? unless_unused(ctx, quotient) : quotient);
  ctx.add_gradient(1, unless_unused(ctx, b.unary(Op::kNeg, b.mul(quotient, ctx.result))));
}

// It goes by the result, so that the operand can be fused away.
void clamp_rule(const RuleContext& ctx) {
  const auto& bounds = ctx.node.get<ir::Bounds>();
  Value g = ctx.grad;
  if (bounds.low > -INFINITY) g = ctx.where(ctx.b.less(ctx.number(bounds.low), ctx.result), g);
  if (bounds.high < INFINITY) g = ctx.where(ctx.b.less(ctx.result, ctx.number(bounds.high)), g);
  ctx.add_gradient(0, g);
}

// For a minimum or maximum. Equal operands share the gradient.
void extreme_rule(const RuleContext& ctx) {
  const Value shared =
      ctx.b.select(ctx.b.equal(ctx.input(0), ctx.input(1)), ctx.b.mul(ctx.grad, 0.5), ctx.grad);
  for (const size_t i : {0, 1}) ctx.add_gradient(i, ctx.where(ctx.b.equal(ctx.input(i), ctx.result), shared));
}

void power_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value base = ctx.input(0);
  const Value exponent = ctx.input(1);
  const Value zero = ctx.number(0);
  const bool is_root = b.number(exponent).value_or(1) < 1;
  Value by_base = b.mul(exponent, b.binary(Op::kPow, base, b.add(exponent, -1)));
  if (is_root) by_base = root_slope(ctx, by_base);
  ctx.add_gradient(0, times_unbounded(ctx, b.select(ctx.equals(exponent, 0), zero, by_base)));
  const Value by_exponent = b.mul(ctx.result, b.unary(Op::kLog, base));
  ctx.add_gradient(1, times_unbounded(ctx, b.select(ctx.equals(base, 0), zero, by_exponent)));
}

// The result is x - q * divisor, for a whole number q.
void remainder_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  ctx.add_gradient(0, ctx.grad);
  const Value minus_quotient = b.unary(Op::kRound, b.div(b.sub(ctx.result, ctx.input(0)), ctx.input(1)));
  ctx.add_gradient(1, b.mul(ctx.grad, minus_quotient));
}

void unary_rule(const RuleContext& ctx) {
  const Value factor = slope(ctx);
  ctx.add_gradient(0, traits(ctx.node.op).has_unbounded_slope ? times_unbounded(ctx, factor)
                                                              : ctx.b.mul(ctx.grad, factor));
}

// The result is (x - zero point) * scale. Any of the three that has a gradient is a float.
void dequantise_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Value scaled = b.mul(ctx.grad, ctx.input(1));
  if (ctx.needs_gradient(0)) ctx.add_gradient(0, b.cast(scaled, b.dtype(ctx.input(0))));
  if (ctx.needs_gradient(1))
    ctx.add_product_gradient(1, ctx.grad, b.dequantise(ctx.input(0), ctx.number(1), ctx.input(2)));
  if (ctx.needs_gradient(2)) ctx.add_gradient(2, b.cast(b.unary(Op::kNeg, scaled), b.dtype(ctx.input(2))));
}

}  // namespace

bool elementwise_rule(const RuleContext& ctx) {
  if (!ir::is_elementwise(ctx.node.op)) return false;
  Builder& b = ctx.b;
  switch (ctx.node.op) {
    case Op::kCast: ctx.add_gradient(0, b.cast(ctx.grad, b.dtype(ctx.input(0)))); break;
    case Op::kClamp: clamp_rule(ctx); break;
    case Op::kAdd:
      ctx.add_gradient(0, ctx.grad);
      ctx.add_gradient(1, ctx.grad);
      break;
    case Op::kSub:
      ctx.add_gradient(0, ctx.grad);
      ctx.add_gradient(1, b.unary(Op::kNeg, ctx.grad));
      break;
    case Op::kSqrt:
      ctx.add_gradient(0, times_unbounded(ctx, root_slope(ctx, b.div(ctx.number(0.5), ctx.result))));
      break;
    case Op::kMul: multiplication_rule(ctx); break;
    case Op::kDiv: division_rule(ctx); break;
    case Op::kRemainder: remainder_rule(ctx); break;
    case Op::kPow: power_rule(ctx); break;
    case Op::kDequantise: dequantise_rule(ctx); break;
    case Op::kMin:
    case Op::kMax: extreme_rule(ctx); break;
    case Op::kSelect:
      ctx.add_gradient(1, ctx.where(ctx.input(0), ctx.grad));
      ctx.add_gradient(2, b.select(ctx.input(0), ctx.number(0), ctx.grad));
      break;
    default: unary_rule(ctx);
  }
  return true;
}

}  // namespace hr::autodiff
