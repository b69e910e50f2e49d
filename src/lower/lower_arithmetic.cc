#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

template <Op kOp>
Values lower_swapped(Builder& b, const Call& call) {
  return {b.binary(kOp, call.input(1), call.input(0))};
}

Values lower_mean(Builder& b, const Call& call) {
  const Value sum = lower_chain<Op::kAdd>(b, call)[0];
  return {b.div(sum, b.scalar_like(sum, static_cast<double>(call.inputs().size())))};
}

Values lower_reciprocal(Builder& b, const Call& call) {
  return {b.div(b.scalar_like(call.input(0), 1), call.input(0))};
}

Values lower_pow(Builder& b, const Call& call) {
  const Value x = call.input(0), power = call.input(1);
  const std::optional<double> known = b.rank(power) <= b.rank(x) ? b.number(power) : std::nullopt;
  if (known == 1) return {x};
  if (known == 2) return {b.mul(x, x)};
  if (known == 3) return {b.mul(b.mul(x, x), x)};
  if (known == -1 && is_float(b.dtype(x))) return lower_reciprocal(b, call);
  if (known == -0.5 && is_float(b.dtype(x))) return {b.div(b.scalar_like(x, 1), b.unary(Op::kSqrt, x))};
  if (known == 0.5 && is_float(b.dtype(x))) return {b.unary(Op::kSqrt, x)};
  const DType working = !is_float(b.dtype(x)) && is_float(b.dtype(power)) ? DType::kFloat64 : b.dtype(x);
  return {b.cast(b.binary(Op::kPow, b.cast(x, working), b.cast(power, working)), b.dtype(x))};
}

Values lower_mod(Builder& b, const Call& call) {
  const Value divisor = call.input(1), remainder = b.binary(Op::kRemainder, call.input(0), divisor);
  if (call.flag("fmod")) return {remainder};
  const Value zero = b.scalar_like(divisor, 0), negative = b.less(divisor, zero);
  const Value wrong_sign = b.select(negative, b.less(zero, remainder), b.less(remainder, zero));
  const Value signed_zero = b.select(negative, b.scalar_like(divisor, -0.0), zero);
  return {b.select(wrong_sign, b.add(remainder, divisor),
                   b.select(b.equal(remainder, zero), signed_zero, remainder))};
}

Value logical(const Builder& b, Value x) {
  if (b.dtype(x) != DType::kBool) fail<ModelError>("it needs bool data, but got ", b.dtype(x));
  return x;
}

template <Op kOp>
Values lower_logic(Builder& b, const Call& call) {
  return {b.binary(kOp, logical(b, call.input(0)), call.input(1))};
}

Values lower_xor(Builder& b, const Call& call) {
  return {b.logical_not(lower_logic<Op::kEqual>(b, call)[0])};
}
Values lower_not(Builder& b, const Call& call) { return {b.logical_not(logical(b, call.input(0)))}; }
Values lower_is_nan(Builder& b, const Call& call) {
  return {b.logical_not(b.equal(call.input(0), call.input(0)))};
}

Values lower_is_inf(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const auto detect = [&](std::string_view wanted, double infinity) {
    return b.equal(x, b.scalar_like(x, call.flag(wanted, true) ? infinity : NAN));
  };
  return {b.binary(Op::kMax, detect("detect_negative", -INFINITY), detect("detect_positive", INFINITY))};
}

Values lower_where(Builder& b, const Call& call) {
  return {b.select(call.input(0), call.input(1), call.input(2))};
}
Values lower_cast(Builder& b, const Call& call) {
  return {cast_saturating(b, call, call.input(0), call.dtype("to"))};
}
Values lower_cast_like(Builder& b, const Call& call) {
  return {cast_saturating(b, call, call.input(0), b.dtype(call.input(1)))};
}

// A cast to float8_e8m0fnu rounds down.
Value cast_to_power(Builder& b, const Call& call, Value x) {
  x = b.unary(Op::kAbs, b.cast(x, DType::kFloat64));
  const Value below =
      b.cast(b.cast(b.min(x, b.scalar_like(x, 0x1p127)), DType::kFloat8E8M0), DType::kFloat64);
  const std::string_view mode = call.choice("round_mode", {"up", "down", "nearest"});
  const Value rises =
      mode == "up" ? b.less(below, x) : b.less_equal(b.mul(below, mode == "nearest" ? 1.5 : 2), x);
  const Value power = b.select(rises, b.mul(below, 2), below);
  return b.cast(call.flag("saturate", true) ? b.min(power, b.scalar_like(x, 0x1p127)) : power,
                DType::kFloat8E8M0);
}

}  // namespace

Value cast_saturating(Builder& b, const Call& call, Value x, DType to) {
  if (!is_tiny_float(to) || b.dtype(x) == to) return b.cast(x, to);
  if (to == DType::kFloat8E8M0) return cast_to_power(b, call, x);
  if (!call.flag("saturate", true)) return b.cast(x, to);
  const auto largest = static_cast<float>(range_of(to).second);
  return b.cast(b.clamp(b.dtype(x) == DType::kFloat64 ? x : b.cast(x, DType::kFloat32), -largest, largest),
                to);
}

std::span<const Lowering> arithmetic_lowerings() {
  static constexpr Lowering kTable[] = {
      {"Abs", 6, lower_unary<Op::kAbs>},
      {"Acos", 7, lower_unary<Op::kAcos>},
      {"Acosh", 9, lower_unary<Op::kAcosh>},
      {"Add", 7, lower_chain<Op::kAdd>, {2, 2}},
      {"And", 7, lower_logic<Op::kMin>, {2, 2}},
      {"Asin", 7, lower_unary<Op::kAsin>},
      {"Asinh", 9, lower_unary<Op::kAsinh>},
      {"Atan", 7, lower_unary<Op::kAtan>},
      {"Atanh", 9, lower_unary<Op::kAtanh>},
      {"Cast", 6, lower_cast, {1, 1}, "to:d saturate:i round_mode:s"},
      {"CastLike", 15, lower_cast_like, {2, 2}, "saturate:i round_mode:s"},
      {"Ceil", 6, lower_unary<Op::kCeil>},
      {"Cos", 7, lower_unary<Op::kCos>},
      {"Cosh", 9, lower_unary<Op::kCosh>},
      {"Div", 7, lower_chain<Op::kDiv>, {2, 2}},
      {"Equal", 7, lower_chain<Op::kEqual>, {2, 2}},
      {"Erf", 9, lower_unary<Op::kErf>},
      {"Exp", 6, lower_unary<Op::kExp>},
      {"Expm1", 29, lower_unary<Op::kExpm1>},
      {"Floor", 6, lower_unary<Op::kFloor>},
      {"Greater", 7, lower_swapped<Op::kLess>, {2, 2}},
      {"GreaterOrEqual", 12, lower_swapped<Op::kLessEqual>, {2, 2}},
      {"IsInf", 10, lower_is_inf, {1, 1}, "detect_negative:i detect_positive:i"},
      {"IsNaN", 9, lower_is_nan},
      {"Less", 7, lower_chain<Op::kLess>, {2, 2}},
      {"LessOrEqual", 12, lower_chain<Op::kLessEqual>, {2, 2}},
      {"Log", 6, lower_unary<Op::kLog>},
      {"Log1p", 29, lower_unary<Op::kLog1p>},
      {"Max", 6, lower_chain<Op::kMax>, {1, kMany}},
      {"Mean", 6, lower_mean, {1, kMany}},
      {"Min", 6, lower_chain<Op::kMin>, {1, kMany}},
      {"Mod", 10, lower_mod, {2, 2}, "fmod:i"},
      {"Mul", 7, lower_chain<Op::kMul>, {2, 2}},
      {"Neg", 6, lower_unary<Op::kNeg>},
      {"Not", 1, lower_not},
      {"Or", 7, lower_logic<Op::kMax>, {2, 2}},
      {"Pow", 7, lower_pow, {2, 2}},
      {"Reciprocal", 6, lower_reciprocal},
      {"Round", 11, lower_unary<Op::kRound>},
      {"Sign", 9, lower_unary<Op::kSign>},
      {"Sin", 7, lower_unary<Op::kSin>},
      {"Sinh", 9, lower_unary<Op::kSinh>},
      {"Sqrt", 6, lower_unary<Op::kSqrt>},
      {"Sub", 7, lower_chain<Op::kSub>, {2, 2}},
      {"Sum", 6, lower_chain<Op::kAdd>, {1, kMany}},
      {"Tan", 7, lower_unary<Op::kTan>},
      {"Where", 9, lower_where, {3, 3}},
      {"Xor", 7, lower_xor, {2, 2}},
  };
  return kTable;
}

}  // namespace hr::lower
