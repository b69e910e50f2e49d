#include "formats/tflite/quantised.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/element.h"
#include "base/fail.h"

namespace hr::tflite {

static std::pair<double, double> bounds_of(Activation activation) {
  switch (activation) {
    case Activation::kRelu: return {0, INFINITY};
    case Activation::kRelu6: return {0, 6};
    case Activation::kReluN1To1: return {-1, 1};
    default: return {-INFINITY, INFINITY};
  }
}

Activation activation_in(const OperatorContext& ctx, int slot) {
  if (ctx.choice(slot) > static_cast<int>(Activation::kTanh))
    throw Unsupported(join("with fused activation ", ctx.choice(slot)));
  return static_cast<Activation>(ctx.choice(slot));
}

Value activate(const Value& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kTanh) return op("Tanh", {x});
  if (activation == Activation::kRelu) return at_least(x, 0);
  const auto [low, high] = bounds_of(activation);
  return clamp(x, low, high);
}

static const Quantisation& quantisation_of(const TensorInfo& tensor) {
  if (!tensor.spec.quantisation || size_of(tensor.spec.dtype) > 4)
    throw Unsupported(join("on both quantised data and plain ", tensor.spec.dtype));
  return *tensor.spec.quantisation;
}

QuantisedType::QuantisedType(DType dtype)
    : dtype(dtype),
      low(static_cast<int64_t>(range_of(dtype).first)),
      high(static_cast<int64_t>(range_of(dtype).second)) {}

QuantisedType::QuantisedType(const TensorInfo& tensor) {
  const Quantisation& given = quantisation_of(tensor);
  if (given.scales.size() > 1) throw Unsupported("with data that is quantised per channel");
  *this = QuantisedType(held_type(tensor.spec.dtype));
  scale = given.scales[0];
  zero_point = given.zero_points[0] + (tensor.spec.dtype == DType::kInt8 ? kInt8Offset : 0);
}

QuantisedType QuantisedType::within(double least, double greatest) const {
  const auto quantised = [&](double number) {
    const double value = std::round(static_cast<float>(number) / scale) + static_cast<double>(zero_point);
    return static_cast<int64_t>(std::clamp(value, static_cast<double>(low), static_cast<double>(high)));
  };
  QuantisedType narrow = *this;
  narrow.low = quantised(least);
  narrow.high = quantised(greatest);
  return narrow;
}

QuantisedType QuantisedType::within(Activation activation) const {
  if (activation == Activation::kTanh) throw Unsupported("with a fused tanh on quantised data");
  const auto [least, greatest] = bounds_of(activation);
  return within(least, greatest);
}

Value QuantisedType::dequantise(const Value& values) const {
  return op("DequantizeLinear", {values, Tensor::scalar(scale), zero_point_tensor()});
}

Value QuantisedType::quantise(const Value& real) const {
  const Value values = round_away(cast(real, DType::kFloat32) / scale) + static_cast<double>(zero_point);
  return cast(clamp(values, static_cast<double>(low), static_cast<double>(high)), dtype);
}

Value QuantisedType::centred(const Value& values, DType to) const {
  return zero_point == 0 ? cast(values, to) : cast(values, to) - static_cast<double>(zero_point);
}

Tensor QuantisedType::zero_point_tensor() const { return scalar_of(dtype, static_cast<double>(zero_point)); }

Value dequantise(const Value& stored, const TensorInfo& tensor) {
  const Quantisation& given = quantisation_of(tensor);
  const Shape shape = given.scales.size() == 1 ? Shape() : Shape{std::ssize(given.scales)};
  const Tensor scales = Tensor::of(given.scales, shape);
  if (stored.dtype() == DType::kInt64) return cast(stored, DType::kFloat32) * constant(stored, scales);
  const Tensor zero_points = convert(Tensor::of(given.zero_points, shape), stored.dtype());
  return op("DequantizeLinear", {stored, scales, zero_points}, {{"axis", given.axis}});
}

FixedPoint::FixedPoint(double factor) {
  if (!std::isfinite(factor)) fail<ModelError>("its scales are out of range");
  const double fraction = std::frexp(factor, &shift);
  int64_t rounded = std::llround(fraction * 0x1p31);
  if (rounded == int64_t{1} << 31) {
    rounded /= 2;
    ++shift;
  }
  if (shift < -31) {
    rounded = 0;
    shift = -31;
  } else if (shift > 30) {
    rounded = INT32_MAX;
    shift = 30;
  }
  multiplier = static_cast<int32_t>(rounded);
}

Value requantise(const Value& sums, const std::vector<double>& factors, const QuantisedType& to,
                 Rounding rounding, const Value& bias) {
  std::vector<int32_t> multipliers;
  std::vector<int32_t> shifts;
  for (const double factor : factors) {
    const FixedPoint fixed(factor);
    multipliers.push_back(fixed.multiplier);
    shifts.push_back(fixed.shift);
  }
  return requantise(sums, Tensor::of(multipliers), Tensor::of(shifts), to, rounding, bias);
}

Value requantise(const Value& sums, const Argument& multipliers, const Argument& shifts,
                 const QuantisedType& to, Rounding rounding, const Value& bias) {
  return op("headrace.Requantise", {sums, multipliers, shifts, bias},
            {{"to", onnx_code_of(to.dtype)},
             {"zero_point", to.zero_point},
             {"range", Shape{to.low, to.high}},
             {"rounds_twice", rounding == Rounding::kTwice ? 1 : 0}});
}

Value tabulate(const OperatorContext& ctx, size_t count, const Pointwise& function) {
  Values operands;
  for (size_t i = 0; i < count; ++i) operands.push_back(ctx.input(i));
  const auto is_bytes = [](const Value& x) { return x.dtype() == DType::kUInt8; };
  if (!std::ranges::all_of(operands, is_bytes) || size_of(ctx.result().spec.dtype) > 1)
    return function(operands);

  // With two operands, a column and a row broadcast to every pair.
  std::vector<uint8_t> every_byte(256);
  std::iota(every_byte.begin(), every_byte.end(), 0);
  Values table_operands;
  for (size_t i = 0; i < count; ++i) {
    const Shape shape = i + 1 < count ? Shape{256, 1} : Shape{256};
    table_operands.push_back(constant(operands[0], Tensor::of(every_byte, shape)));
  }
  Arguments inputs = {function(table_operands)};
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return op("headrace.Lookup", inputs);
}

Value map_real(const OperatorContext& ctx, size_t count, const Pointwise& function) {
  if (!ctx.is_quantised(0)) {
    Values operands;
    for (size_t i = 0; i < count; ++i) operands.push_back(ctx.real(i));
    return function(operands);
  }
  return tabulate(ctx, count, [&](Values operands) {
    for (size_t i = 0; i < count; ++i) operands[i] = QuantisedType(ctx.tensor(i)).dequantise(operands[i]);
    const Value result = function(operands);
    return ctx.result().is_quantised() ? QuantisedType(ctx.result()).quantise(result) : result;
  });
}

// Each step rounds as LiteRT's does.
DynamicallyQuantised::DynamicallyQuantised(const Value& x, const Axes& axes, bool is_asymmetric) {
  // Data that is all zeros may have any scale but 0.
  const auto one_if_empty = [](const Value& end, const Value& range) {
    return where(less(range.constant_like(0), range), end, range.constant_like(1));
  };
  if (!is_asymmetric) {
    const Value largest = reduce("Max", op("Abs", {x}), axes);
    const Value range = one_if_empty(largest, largest);
    scale = range / 127;
    values = clamp(round_away(x * (127 / range)), -127, 127);
    return;
  }
  const Value below = at_least(-reduce("Min", x, axes), 0);
  const Value above = at_least(reduce("Max", x, axes), 0);
  const Value wide_below = cast(below, DType::kFloat64);
  const Value wide_above = cast(one_if_empty(above, above + below), DType::kFloat64);
  const Value wide_scale = (wide_above + wide_below) / 255;
  scale = cast(wide_scale, DType::kFloat32);
  zero_point = -cast(op("Floor", {128.5 - wide_below / wide_scale}), DType::kFloat32);
  values = clamp(round_away(zero_point + x * (1 / scale)), -128, 127);
}

Value DynamicallyQuantised::dequantised() const {
  return (is_given(zero_point) ? values - zero_point : values) * scale;
}

// The clamp changes nothing, but tells the formula's kernel that it may use its quick cast.
Value DynamicallyQuantised::bytes() const { return cast(clamp(values + kInt8Offset, 0, 255), DType::kUInt8); }

bool is_hybrid(const OperatorContext& ctx, size_t x, size_t weights) {
  return is_float(ctx.tensor(x).spec.dtype) && ctx.is_quantised(weights) &&
         size_of(ctx.tensor(weights).spec.dtype) == 1;
}

Tensor zero_point_of_weights(const TensorInfo& weights) {
  const std::vector<int64_t>& zero_points = quantisation_of(weights).zero_points;
  if (std::ranges::count(zero_points, zero_points[0]) != std::ssize(zero_points))
    throw Unsupported("with a zero point for each channel");
  return scalar_of(weights.spec.dtype, static_cast<double>(zero_points[0]));
}

Value project_quantised(const OperatorContext& ctx, const Value& x, const QuantisedType& type,
                        size_t weights) {
  const Value matrix = transpose(ctx.stored(weights), {1, 0});
  return op("MatMulInteger",
            {x, matrix, type.zero_point_tensor(), zero_point_of_weights(ctx.tensor(weights))});
}

Value project(const OperatorContext& ctx, const Value& x, size_t weights, bool is_asymmetric) {
  if (!is_hybrid(ctx, 0, weights))
    return op("MatMul", {x, transpose(cast(ctx.real(weights), x.dtype()), {1, 0})});
  const DynamicallyQuantised rows(x, {-1}, is_asymmetric);
  // Old converters call these weights uint8, but store int8.
  const Value matrix = transpose(cast(ctx.stored(weights), DType::kInt8), {1, 0});
  Value sums = cast(op("MatMulInteger", {rows.bytes(), matrix, Tensor::scalar<uint8_t>(kInt8Offset)}),
                    DType::kFloat32);
  if (is_asymmetric) {
    const Value column_sums = pick(reduce("Sum", cast(matrix, DType::kFloat32), {0}), 0);
    sums = sums - rows.zero_point * column_sums;
  }
  return sums * rows.scale * constant(x, Tensor::of(quantisation_of(ctx.tensor(weights)).scales));
}

}  // namespace hr::tflite
