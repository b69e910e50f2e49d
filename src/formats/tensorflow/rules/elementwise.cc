// Operators that keep their inputs' shape: arithmetic, comparisons and activations.
#include <cmath>
#include <numbers>

#include "base/dtype_traits.h"
#include "formats/tensorflow/rule.h"
#include "formats/tensorflow/tensors.h"
#include "formats/translation/arrays.h"

namespace hr::tensorflow {
namespace {

// For an operator that ONNX has too.
template <OnnxName kType, size_t kInputs>
Operands applying(const RuleContext& ctx) {
  Arguments inputs;
  for (size_t i = 0; i < kInputs; ++i) inputs.emplace_back(ctx.input(i));
  return {op(kType.text, inputs)};
}

// Axes are computed with these, and must then still be known.
template <OnnxName kType, int kSign>
Operands adding(const RuleContext& ctx) {
  if (is_string(ctx.input(0).dtype()) && kSign > 0) return {op("StringConcat", {ctx.input(0), ctx.input(1)})};
  Operand result = op(kType.text, {ctx.input(0), ctx.input(1)});
  const std::optional<int64_t> a = ctx.operand(0).small_integer();
  const std::optional<int64_t> b = ctx.operand(1).small_integer();
  if (a && b) result.integers = Shape{*a + kSign * *b};
  return {result};
}

Value equals(const Value& x, double number) { return op("Equal", {x, x.constant_like(number)}); }

Operands sum_of_all(const RuleContext& ctx) {
  Value sum = ctx.input(0);
  for (size_t i = 1; i < ctx.inputs.size(); ++i) sum = sum + ctx.input(i);
  return {sum};
}

Operands convert_type(const RuleContext& ctx) {
  if (ctx.node.flag("Truncate")) throw Unsupported("with Truncate");
  const DType to = dtype_from_tensorflow(ctx.node.integer("DstT"));
  Operand result = cast(ctx.input(0), to);
  if (to == DType::kInt64 || to == DType::kInt32) result.integers = ctx.operand(0).integers;
  return {result};
}

Operands clip_by_value(const RuleContext& ctx) {
  return {op("Max", {op("Min", {ctx.input(0), ctx.input(2)}), ctx.input(1)})};
}

Operands divide_unless_by_zero(const RuleContext& ctx) {
  const Value divisor = ctx.input(1);
  return {where(equals(divisor, 0), divisor.constant_like(0), ctx.input(0) / divisor)};
}

Operands divide_down(const RuleContext& ctx) { return {floor_quotient(ctx.input(0), ctx.input(1))}; }
Operands remainder_down(const RuleContext& ctx) { return {floor_remainder(ctx.input(0), ctx.input(1))}; }

// 1 + erf(-x) cancels in the tail, where Laplace's continued fraction takes over. A GELU has no use for those
// digits, and the passes know it by the plain form.
Operands complementary_error(const RuleContext& ctx) {
  constexpr double kStartOfTail = 1.5;
  constexpr int kTerms = 40;
  const Value x = ctx.input(0);
  const Value plain = op("Erf", {-x}) + 1;
  if (ctx.node.name.find("Gelu") != std::string::npos) return {plain};
  Value fraction = x;
  for (int term = kTerms; term > 0; --term) fraction = x + (term / 2.0) / fraction;
  const Value tail = op("Exp", {-x * x}) * std::numbers::inv_sqrtpi / fraction;
  return {where(less(x.constant_like(kStartOfTail), x), tail, plain)};
}

// These two keep the digits of a small argument.

Operands exponential_less_one(const RuleContext& ctx) {
  const Value x = ctx.input(0);
  return {op("Tanh", {x * 0.5}) * (op("Exp", {x}) + 1)};
}

Operands logarithm_of_one_more(const RuleContext& ctx) {
  const Value x = ctx.input(0);
  const Value near_zero = op("Atanh", {x / (x + 2)}) * 2;
  return {where(less(op("Abs", {x}), x.constant_like(0.5)), near_zero, op("Log", {x + 1}))};
}

Operands is_finite(const RuleContext& ctx) {
  return {less(op("Abs", {ctx.input(0)}), ctx.input(0).constant_like(INFINITY))};
}

Operands leaky_relu(const RuleContext& ctx) {
  return {op("LeakyRelu", {ctx.input(0)}, {{"alpha", ctx.node.number("alpha", 0.2)}})};
}

Operands differs(const RuleContext& ctx) { return {op("Not", {op("Equal", {ctx.input(0), ctx.input(1)})})}; }
Operands relu6(const RuleContext& ctx) { return {clamp(ctx.input(0), 0, 6)}; }
Operands reciprocal_root(const RuleContext& ctx) { return {1 / op("Sqrt", {ctx.input(0)})}; }
Operands square_of(const RuleContext& ctx) { return {ctx.input(0) * ctx.input(0)}; }

Operands square_of_difference(const RuleContext& ctx) {
  const Value difference = ctx.input(0) - ctx.input(1);
  return {difference * difference};
}

Operands select_by_rows(const RuleContext& ctx) {
  return {where_by_rows(ctx.input(0), ctx.input(1), ctx.input(2))};
}

}  // namespace

std::span<const Rule> elementwise_rules() {
  static constexpr Rule kRules[] = {
      {"Abs", applying<"Abs", 1>, kKeepsChannels},
      {"Acos", applying<"Acos", 1>, kKeepsChannels},
      {"Acosh", applying<"Acosh", 1>, kKeepsChannels},
      {"Add", adding<"Add", 1>, kKeepsChannels},
      {"AddN", sum_of_all, kKeepsChannels},
      {"AddV2", adding<"Add", 1>, kKeepsChannels},
      {"Asin", applying<"Asin", 1>, kKeepsChannels},
      {"Asinh", applying<"Asinh", 1>, kKeepsChannels},
      {"Atan", applying<"Atan", 1>, kKeepsChannels},
      {"Atanh", applying<"Atanh", 1>, kKeepsChannels},
      {"Cast", convert_type, kKeepsChannels},
      {"Ceil", applying<"Ceil", 1>, kKeepsChannels},
      {"ClipByValue", clip_by_value, kKeepsChannels},
      {"Cos", applying<"Cos", 1>, kKeepsChannels},
      {"Cosh", applying<"Cosh", 1>, kKeepsChannels},
      {"Div", applying<"Div", 2>, kKeepsChannels},
      {"DivNoNan", divide_unless_by_zero, kKeepsChannels},
      {"Elu", applying<"Elu", 1>, kKeepsChannels},
      {"Equal", applying<"Equal", 2>, kKeepsChannels},
      {"Erf", applying<"Erf", 1>, kKeepsChannels},
      {"Erfc", complementary_error, kKeepsChannels},
      {"Exp", applying<"Exp", 1>, kKeepsChannels},
      {"Expm1", exponential_less_one, kKeepsChannels},
      {"Floor", applying<"Floor", 1>, kKeepsChannels},
      {"FloorDiv", divide_down, kKeepsChannels},
      {"FloorMod", remainder_down, kKeepsChannels},
      {"Greater", applying<"Greater", 2>, kKeepsChannels},
      {"GreaterEqual", applying<"GreaterOrEqual", 2>, kKeepsChannels},
      {"Inv", applying<"Reciprocal", 1>, kKeepsChannels},
      {"IsFinite", is_finite, kKeepsChannels},
      {"IsInf", applying<"IsInf", 1>, kKeepsChannels},
      {"IsNan", applying<"IsNaN", 1>, kKeepsChannels},
      {"LeakyRelu", leaky_relu, kKeepsChannels},
      {"Less", applying<"Less", 2>, kKeepsChannels},
      {"LessEqual", applying<"LessOrEqual", 2>, kKeepsChannels},
      {"Log", applying<"Log", 1>, kKeepsChannels},
      {"Log1p", logarithm_of_one_more, kKeepsChannels},
      {"LogSoftmax", applying<"LogSoftmax", 1>, kKeepsChannels},
      {"LogicalAnd", applying<"And", 2>, kKeepsChannels},
      {"LogicalNot", applying<"Not", 1>, kKeepsChannels},
      {"LogicalOr", applying<"Or", 2>, kKeepsChannels},
      {"Maximum", applying<"Max", 2>, kKeepsChannels},
      {"Minimum", applying<"Min", 2>, kKeepsChannels},
      {"Mul", applying<"Mul", 2>, kKeepsChannels},
      {"Neg", applying<"Neg", 1>, kKeepsChannels},
      {"NotEqual", differs, kKeepsChannels},
      {"Pow", applying<"Pow", 2>, kKeepsChannels},
      {"RealDiv", applying<"Div", 2>, kKeepsChannels},
      {"Reciprocal", applying<"Reciprocal", 1>, kKeepsChannels},
      {"Relu", applying<"Relu", 1>, kKeepsChannels},
      {"Relu6", relu6, kKeepsChannels},
      {"Rint", applying<"Round", 1>, kKeepsChannels},
      {"Round", applying<"Round", 1>, kKeepsChannels},
      {"Rsqrt", reciprocal_root, kKeepsChannels},
      {"Select", select_by_rows},
      {"SelectV2", applying<"Where", 3>},
      {"Selu", applying<"Selu", 1>, kKeepsChannels},
      {"Sigmoid", applying<"Sigmoid", 1>, kKeepsChannels},
      {"Sign", applying<"Sign", 1>, kKeepsChannels},
      {"Sin", applying<"Sin", 1>, kKeepsChannels},
      {"Sinh", applying<"Sinh", 1>, kKeepsChannels},
      {"Softmax", applying<"Softmax", 1>, kKeepsChannels},
      {"Softplus", applying<"Softplus", 1>, kKeepsChannels},
      {"Softsign", applying<"Softsign", 1>, kKeepsChannels},
      {"Sqrt", applying<"Sqrt", 1>, kKeepsChannels},
      {"Square", square_of, kKeepsChannels},
      {"SquaredDifference", square_of_difference, kKeepsChannels},
      {"Sub", adding<"Sub", -1>, kKeepsChannels},
      {"Tan", applying<"Tan", 1>, kKeepsChannels},
      {"Tanh", applying<"Tanh", 1>, kKeepsChannels},
      {"TruncateDiv", applying<"Div", 2>, kKeepsChannels},
  };
  return kRules;
}

}  // namespace hr::tensorflow
