// Element-wise arithmetic, comparisons and logic. A complex number is a pair, along a last axis of its own.
#include <algorithm>
#include <functional>
#include <numbers>
#include <span>
#include <vector>

#include "base/dtype_traits.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/elementwise.h"
#include "formats/translation/arrays.h"

namespace hr::tflite {
namespace {

// Gets two int32 operands, and the real number that a unit of either stands for.
using Combiner = std::function<Value(const Value& a, const Value& b, double scale)>;

// Brings both quantised operands to one scale, with `extra_bits` more bits of precision.
Value combine_on_common_scale(const OperatorContext& ctx, int extra_bits, const Combiner& combine) {
  const double common =
      2.0 * std::max(QuantisedType(ctx.tensor(0)).scale, QuantisedType(ctx.tensor(1)).scale);
  return tabulate(ctx, 2, [&](Values x) {
    for (const size_t i : {0, 1}) {
      const QuantisedType from(ctx.tensor(i));
      x[i] = requantise(from.centred(x[i]) * (1 << extra_bits), {from.scale / common},
                        QuantisedType(DType::kInt32));
    }
    return combine(x[0], x[1], common / (1 << extra_bits));
  });
}

// SubOptions has the same fields as AddOptions.
template <OnnxName kType>
Values add_or_subtract(const OperatorContext& ctx) {
  const Activation activation = activation_in(ctx, AddOptions::kActivation);
  if (!ctx.is_quantised(0)) return {activate(binary<kType>(ctx)[0], activation)};
  const QuantisedType to = QuantisedType(ctx.result()).within(activation);
  const int extra_bits = ctx.tensor(0).is_quantised_to_bytes() ? 20 : 15;
  return {combine_on_common_scale(ctx, extra_bits, [&](const Value& a, const Value& b, double scale) {
    return requantise(op(kType.text, {a, b}), {scale / to.scale}, to);
  })};
}

Values add_n(const OperatorContext& ctx) {
  Value sum = ctx.real(0);
  for (size_t i = 1; i < ctx.input_count(); ++i) sum = sum + ctx.real(i);
  return {sum};
}

Value squared(const Value& x) { return x * x; }

Values square(const OperatorContext& ctx) { return {squared(ctx.real(0))}; }

Values squared_difference(const OperatorContext& ctx) {
  if (!ctx.tensor(0).is_quantised_to_bytes()) return {squared(ctx.real(0) - ctx.real(1))};
  const QuantisedType to(ctx.result());
  return {combine_on_common_scale(ctx, /*extra_bits=*/7, [&](const Value& a, const Value& b, double scale) {
    return requantise(squared(a - b), {scale * scale / to.scale}, to);
  })};
}

Values multiply(const OperatorContext& ctx) {
  if (ctx.is_complex(0)) throw Unsupported("on complex numbers");
  const Activation activation = activation_in(ctx, MulOptions::kActivation);
  if (!ctx.is_quantised(0)) return {activate(ctx.real(0) * ctx.real(1), activation)};
  const QuantisedType a(ctx.tensor(0));
  const QuantisedType b(ctx.tensor(1));
  const QuantisedType to = QuantisedType(ctx.result()).within(activation);
  return {tabulate(ctx, 2, [&](const Values& x) {
    return requantise(a.centred(x[0]) * b.centred(x[1]), {a.scale * b.scale / to.scale}, to);
  })};
}

Values divide(const OperatorContext& ctx) {
  const Activation activation = activation_in(ctx, DivOptions::kActivation);
  return {map_real(ctx, 2, [&](const Values& x) { return activate(x[0] / x[1], activation); })};
}

Values floor_mod(const OperatorContext& ctx) { return {floor_remainder(ctx.stored(0), ctx.stored(1))}; }
Values floor_divide(const OperatorContext& ctx) { return {floor_quotient(ctx.stored(0), ctx.stored(1))}; }

// As a division, since ONNX shifts only unsigned integers.
Values shift_right(const OperatorContext& ctx) {
  const DType dtype = ctx.stored(0).dtype();
  if (size_of(dtype) > 4) throw Unsupported("on 64-bit integers");
  Shape powers_of_two;
  for (int bit = 0; bit < bits_of(dtype); ++bit) powers_of_two.push_back(int64_t{1} << bit);
  const Value divisor = gather(powers_of_two, clamp(ctx.as_int64(1), 0, bits_of(dtype) - 1));
  return {floor_quotient(ctx.as_int64(0), divisor)};
}

Values absolute(const OperatorContext& ctx) {
  if (!ctx.is_quantised(0)) return apply_unary(ctx, "Abs");
  const QuantisedType from(ctx.tensor(0));
  const QuantisedType to(ctx.result());
  return {tabulate(ctx, 1, [&](const Values& x) {
    return requantise(op("Abs", {from.centred(x[0])}), {from.scale / to.scale}, to);
  })};
}

Values inverse_square_root(const OperatorContext& ctx) {
  return {map_real(ctx, 1, [](const Values& x) { return 1 / op("Sqrt", {x[0]}); })};
}

// True for -0 too, whose reciprocal is negative.
Value has_sign_bit(const Value& x) { return is_negative(x + 1 / x); }

Values arc_tangent(const OperatorContext& ctx) {
  const Value y = ctx.input(0);
  const Value x = ctx.input(1);
  const Value zero = x.constant_like(0);
  const Value angle = where(op("Equal", {y, zero}), zero, op("Atan", {y / x}));
  const Value half_circle =
      where(has_sign_bit(y), x.constant_like(-std::numbers::pi), x.constant_like(std::numbers::pi));
  return {angle + where(has_sign_bit(x), half_circle, zero)};
}

// The operands and the result share their quantisation, so this works on the integers as they are.
template <OnnxName kType>
Values extremum(const OperatorContext& ctx) {
  return {op(kType.text, {ctx.input(0), ctx.input(1)})};
}

using Predicate = Value (*)(const Value& a, const Value& b);

// TFLite compares quantised bytes in units of 1/256.
Values compare_by(const OperatorContext& ctx, Predicate predicate) {
  if (!ctx.tensor(0).is_quantised_to_bytes()) return {predicate(ctx.real(0), ctx.real(1))};
  return {tabulate(ctx, 2, [&](Values x) {
    for (const size_t i : {0, 1}) {
      const QuantisedType from(ctx.tensor(i));
      x[i] = requantise(from.centred(x[i]) * 256, {from.scale}, QuantisedType(DType::kInt32));
    }
    return predicate(x[0], x[1]);
  })};
}

template <OnnxName kType>
Values compare(const OperatorContext& ctx) {
  return compare_by(ctx, [](const Value& a, const Value& b) { return op(kType.text, {a, b}); });
}

Values not_equal(const OperatorContext& ctx) {
  return compare_by(ctx, [](const Value& a, const Value& b) { return op("Not", {op("Equal", {a, b})}); });
}

Values select_rows(const OperatorContext& ctx) {
  return {where_by_rows(ctx.input(0), ctx.input(1), ctx.input(2))};
}

Values select_elements(const OperatorContext& ctx) {
  return {where(ctx.input(0), ctx.input(1), ctx.input(2))};
}

// A value's bucket is the number of boundaries that it has reached.
Values bucketise(const OperatorContext& ctx) {
  const std::vector<double> boundaries = ctx.options.numbers<float, double>(BucketizeOptions::kBoundaries);
  const Value x = unsqueeze(cast(ctx.input(0), DType::kFloat64), {-1});
  const Value is_reached = op("LessOrEqual", {Tensor::of(boundaries), x});
  return {pick(reduce("Sum", cast(is_reached, DType::kInt32), {-1}), 0, -1)};
}

Values real_part(const OperatorContext& ctx) { return {pick(ctx.input(0), 0, -1)}; }
Values imaginary_part(const OperatorContext& ctx) { return {pick(ctx.input(0), 1, -1)}; }
Values complex_abs(const OperatorContext& ctx) { return {pick(reduce("L2", ctx.input(0), {-1}), 0, -1)}; }

Values cast_rule(const OperatorContext& ctx) {
  const bool to_complex = ctx.result().kind == TensorInfo::kComplex;
  if (to_complex && ctx.is_complex(0)) return {ctx.input(0)};
  const Value x = ctx.is_complex(0) ? real_part(ctx)[0] : ctx.stored(0);
  if (!to_complex) return {cast(x, ctx.result().spec.dtype)};
  return {op("Pad", {unsqueeze(cast(x, DType::kFloat32), {-1}), Shape{0, 1}, Value(), Shape{-1}})};
}

}  // namespace

std::span<const Rule> arithmetic_rules() {
  static constexpr Rule kRules[] = {
      {"ABS", absolute},
      {"ADD", add_or_subtract<"Add">, AddOptions::kTag},
      {"ADD_N", add_n},
      {"ATAN2", arc_tangent},
      {"BITWISE_XOR", binary<"BitwiseXor">},
      {"BUCKETIZE", bucketise, BucketizeOptions::kTag},
      {"CAST", cast_rule},
      {"CEIL", unary<"Ceil">},
      {"COMPLEX_ABS", complex_abs},
      {"COS", unary<"Cos">},
      {"DIV", divide, DivOptions::kTag},
      {"EQUAL", compare<"Equal">},
      {"EXP", unary<"Exp">},
      {"FLOOR", unary<"Floor">},
      {"FLOOR_DIV", floor_divide},
      {"FLOOR_MOD", floor_mod},
      {"GREATER", compare<"Greater">},
      {"GREATER_EQUAL", compare<"GreaterOrEqual">},
      {"IMAG", imaginary_part},
      {"LESS", compare<"Less">},
      {"LESS_EQUAL", compare<"LessOrEqual">},
      {"LOG", unary<"Log">},
      {"LOGICAL_AND", binary<"And">},
      {"LOGICAL_NOT", unary<"Not">},
      {"LOGICAL_OR", binary<"Or">},
      {"MAXIMUM", extremum<"Max">},
      {"MINIMUM", extremum<"Min">},
      {"MUL", multiply, MulOptions::kTag},
      {"NEG", unary<"Neg">},
      {"NOT_EQUAL", not_equal},
      {"POW", binary<"Pow">},
      {"REAL", real_part},
      {"RIGHT_SHIFT", shift_right},
      {"ROUND", unary<"Round">},
      {"RSQRT", inverse_square_root},
      {"SELECT", select_rows},
      {"SELECT_V2", select_elements},
      {"SIGN", unary<"Sign">},
      {"SIN", unary<"Sin">},
      {"SQRT", unary<"Sqrt">},
      {"SQUARE", square},
      {"SQUARED_DIFFERENCE", squared_difference},
      {"SUB", add_or_subtract<"Sub">, SubOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
