#include <algorithm>
#include <numbers>
#include <set>

#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::sqrt2;

Value activation_slope(const Site& s) {
  Builder& b = s.b;
  const Value x = s.in(0), one = s.number(1);
  switch (s.node.op) {
    case Op::kTanh: return b.sub(one, b.mul(s.y, s.y));
    case Op::kSigmoid: return b.mul(s.y, b.sub(one, s.y));
    case Op::kGelu: {
      const Value density = b.mul(b.unary(Op::kExp, b.mul(b.mul(x, x), -0.5)), inv_sqrtpi / sqrt2);
      return b.add(b.mul(x, density), b.add(b.mul(b.unary(Op::kErf, b.mul(x, 1 / sqrt2)), 0.5), 0.5));
    }
    case Op::kGeluTanh: {
      // It is x * sigmoid(a x + c x^3).
      constexpr double kLinear = 2 * sqrt2 * inv_sqrtpi, kCubic = 0.044715 * kLinear;
      const Value square = b.mul(x, x),
                  gate = b.unary(Op::kSigmoid, b.mul(x, b.add(b.mul(square, kCubic), kLinear)));
      return b.mul(gate,
                   b.add(b.mul(b.mul(b.sub(one, gate), x), b.add(b.mul(square, 3 * kCubic), kLinear)), 1));
    }
    case Op::kSilu: {
      const Value gate = b.unary(Op::kSigmoid, x);
      return b.mul(gate, b.add(b.mul(b.sub(one, gate), x), 1));
    }
    default:
      return s.where(b.less(s.number(-3), x),
                     b.select(b.less(x, s.number(3)), b.add(b.mul(x, 1.0 / 3), 0.5), one));
  }
}

Value slope(const Site& s) {
  Builder& b = s.b;
  const Value x = s.in(0), one = s.number(1);
  const auto inverse_root = [&](Value of) { return b.div(one, b.unary(Op::kSqrt, of)); };
  switch (s.node.op) {
    case Op::kNeg: return s.number(-1);
    case Op::kAbs: return b.unary(Op::kSign, x);
    case Op::kExp: return s.y;
    case Op::kLog: return b.div(one, x);
    case Op::kSin: return b.unary(Op::kCos, x);
    case Op::kCos: return b.unary(Op::kNeg, b.unary(Op::kSin, x));
    case Op::kExpm1: return b.add(s.y, 1);
    case Op::kLog1p: return b.div(one, b.add(x, 1));
    case Op::kTan: return b.add(b.mul(s.y, s.y), 1);
    case Op::kAsin: return inverse_root(b.sub(one, b.mul(x, x)));
    case Op::kAcos: return b.unary(Op::kNeg, inverse_root(b.sub(one, b.mul(x, x))));
    case Op::kAtan: return b.div(one, b.add(b.mul(x, x), 1));
    case Op::kSinh: return b.unary(Op::kCosh, x);
    case Op::kCosh: return b.unary(Op::kSinh, x);
    case Op::kAsinh: return inverse_root(b.add(b.mul(x, x), 1));
    case Op::kAcosh: return inverse_root(b.add(b.mul(x, x), -1));
    case Op::kAtanh: return b.div(one, b.sub(one, b.mul(x, x)));
    case Op::kErf: return b.mul(b.unary(Op::kExp, b.unary(Op::kNeg, b.mul(x, x))), 2 * inv_sqrtpi);
    default: return activation_slope(s);
  }
}

// A branch that a select did not take may have an infinite slope, which must not make its zero NaN.
Value unless_unused(const Site& s, Value term) { return s.b.select(s.is(s.g, 0), s.g, term); }

Value times_unbounded(const Site& s, Value factor) { return unless_unused(s, s.b.mul(s.g, factor)); }

// Whether it is a sum of squares or of other powers of sizes, perhaps scaled: what a norm takes the root of.
// A distance's square may also be kept from falling below 0, however it was computed.
bool is_sum_of_powers(const Builder& b, Value value) {
  const auto is_same = [&](Value p, Value q) { return owner_of(b.program(), p) == owner_of(b.program(), q); };
  std::set<int32_t> seen;
  for (Values pending = {value}; !pending.empty();) {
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
Value root_slope(const Site& s, Value steepness) {
  return is_sum_of_powers(s.b, s.in(0)) ? s.b.select(s.is(s.in(0), 0), s.number(0), steepness) : steepness;
}

// The logarithm of 0 stands in the branch that x log x does not take.
void multiplication_rule(const Site& s) {
  for (const size_t i : {1, 0}) {
    const Value other = s.in(1 - i);
    if (s.b.node(owner_of(s.b.program(), other)).op == Op::kLog) {
      s.give(i, times_unbounded(s, other));
    } else {
      s.give_product(i, s.g, other);
    }
  }
}

void division_rule(const Site& s) {
  Builder& b = s.b;
  const Value quotient = b.div(s.g, s.in(1));
  const bool may_divide_by_zero = b.number(s.in(1)).value_or(0) == 0;
  s.give(0, may_divide_by_zero ? unless_unused(s, quotient) : quotient);
  s.give(1, unless_unused(s, b.unary(Op::kNeg, b.mul(quotient, s.y))));
}

// By the result, so that the operand can be fused away.
void clamp_rule(const Site& s) {
  const auto& bounds = s.node.get<ir::Bounds>();
  Value g = s.g;
  if (bounds.low > -INFINITY) g = s.where(s.b.less(s.number(bounds.low), s.y), g);
  if (bounds.high < INFINITY) g = s.where(s.b.less(s.y, s.number(bounds.high)), g);
  s.give(0, g);
}

// Equal operands share.
void extreme_rule(const Site& s) {
  const Value shared = s.b.select(s.b.equal(s.in(0), s.in(1)), s.b.mul(s.g, 0.5), s.g);
  for (const size_t i : {0, 1}) s.give(i, s.where(s.b.equal(s.in(i), s.y), shared));
}

void power_rule(const Site& s) {
  Builder& b = s.b;
  const Value base = s.in(0), exponent = s.in(1), zero = s.number(0);
  const bool is_root = b.number(exponent).value_or(1) < 1;
  const Value lowered = b.mul(exponent, b.binary(Op::kPow, base, b.add(exponent, -1)));
  s.give(0,
         times_unbounded(s, b.select(s.is(exponent, 0), zero, is_root ? root_slope(s, lowered) : lowered)));
  s.give(1, times_unbounded(s, b.select(s.is(base, 0), zero, b.mul(s.y, b.unary(Op::kLog, base)))));
}

// The result is (x - zero point) * scale. Any of the three that has a gradient is a float.
void dequantise_rule(const Site& s) {
  Builder& b = s.b;
  const Value scaled = b.mul(s.g, s.in(1));
  if (s.wants(0)) s.give(0, b.cast(scaled, b.dtype(s.in(0))));
  if (s.wants(1)) s.give_product(1, s.g, b.dequantise(s.in(0), s.number(1), s.in(2)));
  if (s.wants(2)) s.give(2, b.cast(b.unary(Op::kNeg, scaled), b.dtype(s.in(2))));
}

}  // namespace

bool elementwise_rule(const Site& s) {
  if (!ir::is_elementwise(s.node.op)) return false;
  Builder& b = s.b;
  switch (s.node.op) {
    case Op::kCast: s.give(0, b.cast(s.g, b.dtype(s.in(0)))); break;
    case Op::kClamp: clamp_rule(s); break;
    case Op::kAdd: s.give(0, s.g), s.give(1, s.g); break;
    case Op::kSub: s.give(0, s.g), s.give(1, b.unary(Op::kNeg, s.g)); break;
    case Op::kSqrt: s.give(0, times_unbounded(s, root_slope(s, b.div(s.number(0.5), s.y)))); break;
    case Op::kMul: multiplication_rule(s); break;
    case Op::kDiv: division_rule(s); break;
    case Op::kRemainder:
      s.give(0, s.g), s.give(1, b.mul(s.g, b.unary(Op::kRound, b.div(b.sub(s.y, s.in(0)), s.in(1)))));
      break;
    case Op::kPow: power_rule(s); break;
    case Op::kDequantise: dequantise_rule(s); break;
    case Op::kMin:
    case Op::kMax: extreme_rule(s); break;
    case Op::kSelect: s.give(1, s.where(s.in(0), s.g)), s.give(2, b.select(s.in(0), s.number(0), s.g)); break;
    default:
      s.give(0, traits(s.node.op).has_unbounded_slope ? times_unbounded(s, slope(s)) : b.mul(s.g, slope(s)));
  }
  return true;
}

}  // namespace hr::autodiff
