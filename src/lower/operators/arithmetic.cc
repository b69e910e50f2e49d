// Element-wise arithmetic, comparisons, logic and casts.
#include <cmath>
#include <optional>
#include <span>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "lower/common/conversions.h"
#include "lower/lowering.h"
#include "lower/strings/casts.h"

namespace hr::lower {
namespace {

template <Op kOp>
Values lower_swapped(Builder& b, const NodeContext& node) {
  return {b.binary(kOp, node.input(1), node.input(0))};
}

Values lower_mean(Builder& b, const NodeContext& node) {
  const Value sum = lower_chain<Op::kAdd>(b, node)[0];
  return {b.div(sum, static_cast<double>(node.inputs().size()))};
}

Value reciprocal(Builder& b, Value x) { return b.div(b.scalar_like(x, 1), x); }

Values lower_reciprocal(Builder& b, const NodeContext& node) { return {reciprocal(b, node.input(0))}; }

Values lower_pow(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Value exponent = node.input(1);
  const DType dtype = b.dtype(x);
  // An exponent of higher rank changes the result's shape, so it cannot be left out.
  const std::optional<double> known = b.rank(exponent) <= b.rank(x) ? b.number(exponent) : std::nullopt;
  if (known == 1) return {x};
  if (known == 2) return {b.mul(x, x)};
  if (known == 3) return {b.mul(b.mul(x, x), x)};
  if (is_float(dtype)) {
    if (known == -1) return {reciprocal(b, x)};
    if (known == -0.5) return {reciprocal(b, b.unary(Op::kSqrt, x))};
    if (known == 0.5) return {b.unary(Op::kSqrt, x)};
  }
  const DType working = !is_float(dtype) && is_float(b.dtype(exponent)) ? DType::kFloat64 : dtype;
  return {b.cast(b.binary(Op::kPow, b.cast(x, working), b.cast(exponent, working)), dtype)};
}

// With fmod the result has the sign of the dividend, as in C. Without, it has that of the divisor.
Values lower_mod(Builder& b, const NodeContext& node) {
  const Value divisor = node.input(1);
  const Value remainder = b.binary(Op::kRemainder, node.input(0), divisor);
  if (node.flag("fmod")) return {remainder};
  const Value zero = b.scalar_like(divisor, 0);
  const Value is_divisor_negative = b.less(divisor, zero);
  const Value has_wrong_sign =
      b.select(is_divisor_negative, b.less(zero, remainder), b.less(remainder, zero));
  const Value signed_zero = b.select(is_divisor_negative, b.scalar_like(divisor, -0.0), zero);
  const Value if_right_sign = b.select(b.equal(remainder, zero), signed_zero, remainder);
  return {b.select(has_wrong_sign, b.add(remainder, divisor), if_right_sign)};
}

Value bool_input(const Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  if (b.dtype(x) != DType::kBool) fail<ModelError>("it needs bool data, but got ", b.dtype(x));
  return x;
}

// On bool, kMin is "and" and kMax is "or".
template <Op kOp>
Values lower_logic(Builder& b, const NodeContext& node) {
  return {b.binary(kOp, bool_input(b, node), node.input(1))};
}

Values lower_xor(Builder& b, const NodeContext& node) {
  return {b.logical_not(b.equal(bool_input(b, node), node.input(1)))};
}

Values lower_not(Builder& b, const NodeContext& node) { return {b.logical_not(bool_input(b, node))}; }

Values lower_is_nan(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.logical_not(b.equal(x, x))};
}

Values lower_is_inf(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  // Nothing equals NaN, so that switches a side off.
  const double negative = node.flag("detect_negative", true) ? -INFINITY : NAN;
  const double positive = node.flag("detect_positive", true) ? INFINITY : NAN;
  return {b.max(b.equal(x, b.scalar_like(x, negative)), b.equal(x, b.scalar_like(x, positive)))};
}

Values lower_where(Builder& b, const NodeContext& node) {
  return {b.select(node.input(0), node.input(1), node.input(2))};
}

Values lower_cast(Builder& b, const NodeContext& node) {
  return {cast_saturating(b, node, node.input(0), type_in_run(node.dtype("to")))};
}

Values lower_cast_like(Builder& b, const NodeContext& node) {
  return {cast_saturating(b, node, node.input(0), b.dtype(node.input(1)))};
}

}  // namespace

std::span<const Lowering> arithmetic_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Abs", .since = 6, .code = lower_unary<Op::kAbs>},
      {.op = "Acos", .since = 7, .code = lower_unary<Op::kAcos>},
      {.op = "Acosh", .since = 9, .code = lower_unary<Op::kAcosh>},
      {.op = "Add", .since = 7, .code = lower_chain<Op::kAdd>, .inputs = {2, 2}},
      {.op = "And", .since = 7, .code = lower_logic<Op::kMin>, .inputs = {2, 2}},
      {.op = "Asin", .since = 7, .code = lower_unary<Op::kAsin>},
      {.op = "Asinh", .since = 9, .code = lower_unary<Op::kAsinh>},
      {.op = "Atan", .since = 7, .code = lower_unary<Op::kAtan>},
      {.op = "Atanh", .since = 9, .code = lower_unary<Op::kAtanh>},
      {.op = "Cast",
       .since = 6,
       .code = lower_cast,
       .attributes = "to:dtype saturate:int round_mode:string",
       .cast_strings = cast_with_strings},
      {.op = "CastLike",
       .since = 15,
       .code = lower_cast_like,
       .inputs = {2, 2},
       .attributes = "saturate:int round_mode:string",
       .cast_strings = cast_with_strings},
      {.op = "Ceil", .since = 6, .code = lower_unary<Op::kCeil>},
      {.op = "Cos", .since = 7, .code = lower_unary<Op::kCos>},
      {.op = "Cosh", .since = 9, .code = lower_unary<Op::kCosh>},
      {.op = "Div", .since = 7, .code = lower_chain<Op::kDiv>, .inputs = {2, 2}},
      {.op = "Equal", .since = 7, .code = lower_chain<Op::kEqual>, .inputs = {2, 2}},
      {.op = "Erf", .since = 9, .code = lower_unary<Op::kErf>},
      {.op = "Exp", .since = 6, .code = lower_unary<Op::kExp>},
      {.op = "Expm1", .since = 29, .code = lower_unary<Op::kExpm1>},
      {.op = "Floor", .since = 6, .code = lower_unary<Op::kFloor>},
      {.op = "Greater", .since = 7, .code = lower_swapped<Op::kLess>, .inputs = {2, 2}},
      {.op = "GreaterOrEqual", .since = 12, .code = lower_swapped<Op::kLessEqual>, .inputs = {2, 2}},
      {.op = "IsInf",
       .since = 10,
       .code = lower_is_inf,
       .attributes = "detect_negative:int detect_positive:int"},
      {.op = "IsNaN", .since = 9, .code = lower_is_nan},
      {.op = "Less", .since = 7, .code = lower_chain<Op::kLess>, .inputs = {2, 2}},
      {.op = "LessOrEqual", .since = 12, .code = lower_chain<Op::kLessEqual>, .inputs = {2, 2}},
      {.op = "Log", .since = 6, .code = lower_unary<Op::kLog>},
      {.op = "Log1p", .since = 29, .code = lower_unary<Op::kLog1p>},
      {.op = "Max", .since = 6, .code = lower_chain<Op::kMax>, .inputs = {1, kMany}},
      {.op = "Mean", .since = 6, .code = lower_mean, .inputs = {1, kMany}},
      {.op = "Min", .since = 6, .code = lower_chain<Op::kMin>, .inputs = {1, kMany}},
      {.op = "Mod", .since = 10, .code = lower_mod, .inputs = {2, 2}, .attributes = "fmod:int"},
      {.op = "Mul", .since = 7, .code = lower_chain<Op::kMul>, .inputs = {2, 2}},
      {.op = "Neg", .since = 6, .code = lower_unary<Op::kNeg>},
      {.op = "Not", .since = 1, .code = lower_not},
      {.op = "Or", .since = 7, .code = lower_logic<Op::kMax>, .inputs = {2, 2}},
      {.op = "Pow", .since = 7, .code = lower_pow, .inputs = {2, 2}},
      {.op = "Reciprocal", .since = 6, .code = lower_reciprocal},
      {.op = "Round", .since = 11, .code = lower_unary<Op::kRound>},
      {.op = "Sign", .since = 9, .code = lower_unary<Op::kSign>},
      {.op = "Sin", .since = 7, .code = lower_unary<Op::kSin>},
      {.op = "Sinh", .since = 9, .code = lower_unary<Op::kSinh>},
      {.op = "Sqrt", .since = 6, .code = lower_unary<Op::kSqrt>},
      {.op = "Sub", .since = 7, .code = lower_chain<Op::kSub>, .inputs = {2, 2}},
      {.op = "Sum", .since = 6, .code = lower_chain<Op::kAdd>, .inputs = {1, kMany}},
      {.op = "Tan", .since = 7, .code = lower_unary<Op::kTan>},
      {.op = "Where", .since = 9, .code = lower_where, .inputs = {3, 3}},
      {.op = "Xor", .since = 7, .code = lower_xor, .inputs = {2, 2}},
  };
  return kTable;
}

}  // namespace hr::lower
