#include "formats/tflite/quantised.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/element.h"
#include "base/fail.h"

namespace hr::tflite {

static std::pair<double, double> range_of(Activation activation) {
  if (activation == Activation::kReluN1To1) return {-1, 1};
  return {activation == Activation::kNone ? -INFINITY : 0, activation == Activation::kRelu6 ? 6 : INFINITY};
}

Activation activation_in(const Call& call, int slot) {
  if (call.choice(slot) > static_cast<int>(Activation::kTanh))
    throw Unsupported(join("with fused activation ", call.choice(slot)));
  return static_cast<Activation>(call.choice(slot));
}

Value activate(const Value& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kTanh) return op("Tanh", {x});
  const auto [low, high] = range_of(activation);
  return activation == Activation::kRelu ? at_least(x, 0) : clamp(x, low, high);
}

Grid::Grid(DType dtype)
    : dtype(dtype),
      low(static_cast<int64_t>(hr::range_of(dtype).first)),
      high(static_cast<int64_t>(hr::range_of(dtype).second)) {}

static const Quantisation& quantisation_of(const TensorInfo& tensor) {
  if (!tensor.spec.quantisation || size_of(tensor.spec.dtype) > 4)
    throw Unsupported(join("on both quantised data and plain ", tensor.spec.dtype));
  return *tensor.spec.quantisation;
}

Grid::Grid(const TensorInfo& tensor) : Grid((quantisation_of(tensor), held_type(tensor.spec.dtype))) {
  const Quantisation& given = quantisation_of(tensor);
  if (given.scales.size() > 1) throw Unsupported("with data that is quantised per channel");
  scale = given.scales[0];
  zero = given.zero_points[0] + (dtype != tensor.spec.dtype ? 128 : 0);
}

Grid Grid::within(double least, double greatest) const {
  const auto code = [&](double number) {
    const double steps = std::round(static_cast<float>(number) / scale) + static_cast<double>(zero);
    return static_cast<int64_t>(std::clamp(steps, static_cast<double>(low), static_cast<double>(high)));
  };
  Grid narrow = *this;
  narrow.low = code(least), narrow.high = code(greatest);
  return narrow;
}

Grid Grid::within(Activation activation) const {
  if (activation == Activation::kTanh) throw Unsupported("with a fused tanh on quantised data");
  return within(range_of(activation).first, range_of(activation).second);
}

Value Grid::real(const Value& codes) const { return centred(codes, DType::kFloat32) * scale; }

Value Grid::codes(const Value& real) const {
  const Value steps = round_away(cast(real, DType::kFloat32) / scale) + static_cast<double>(zero);
  return cast(clamp(steps, static_cast<double>(low), static_cast<double>(high)), dtype);
}

Value Grid::centred(const Value& codes, DType to) const {
  return zero == 0 ? cast(codes, to) : cast(codes, to) - static_cast<double>(zero);
}

Tensor Grid::zero_code() const { return scalar_of(dtype, static_cast<double>(zero)); }

Value dequantise(const Value& stored, const TensorInfo& tensor) {
  const Quantisation& given = quantisation_of(tensor);
  const Shape shape = given.scales.size() == 1 ? Shape() : Shape{std::ssize(given.scales)};
  if (stored.dtype() == DType::kInt64) {
    return cast(stored, DType::kFloat32) * constant(stored, Tensor::of(given.scales, shape));
  }
  return op("DequantizeLinear",
            {stored, Tensor::of(given.scales, shape),
             convert(Tensor::of(given.zero_points, shape), stored.dtype())},
            {{"axis", given.axis}});
}

FixedPoint::FixedPoint(double factor) {
  if (!std::isfinite(factor)) fail<ModelError>("its scales are out of range");
  int64_t rounded = std::llround(std::frexp(factor, &shift) * 0x1p31);
  if (rounded == int64_t{1} << 31) rounded /= 2, ++shift;
  if (shift < -31) rounded = 0, shift = -31;
  if (shift > 30) rounded = INT32_MAX, shift = 30;
  multiplier = static_cast<int32_t>(rounded);
}

Value requantise(const Value& sums, const std::vector<double>& factors, const Grid& to, Rounding rounding,
                 const Value& bias) {
  std::vector<int32_t> multipliers, shifts;
  for (const double factor : factors) {
    const FixedPoint fixed(factor);
    multipliers.push_back(fixed.multiplier), shifts.push_back(fixed.shift);
  }
  return requantise(sums, Tensor::of(multipliers), Tensor::of(shifts), to, rounding, bias);
}

Value requantise(const Value& sums, const Argument& multipliers, const Argument& shifts, const Grid& to,
                 Rounding rounding, const Value& bias) {
  return op("headrace.Requantise", {sums, multipliers, shifts, bias},
            {{"to", onnx_code_of(to.dtype)},
             {"zero_point", to.zero},
             {"range", Shape{to.low, to.high}},
             {"rounds_twice", rounding == Rounding::kTwice ? 1 : 0}});
}

Value tabulate(const Call& call, size_t count, const Pointwise& function) {
  Values operands, codes;
  for (size_t i = 0; i < count; ++i) operands.push_back(call[i]);
  const auto is_bytes = [](const Value& x) { return x.dtype() == DType::kUInt8; };
  if (!std::ranges::all_of(operands, is_bytes) || size_of(call.result().spec.dtype) > 1)
    return function(operands);
  std::vector<uint8_t> all(256);
  std::iota(all.begin(), all.end(), 0);
  for (size_t i = 0; i < count; ++i)
    codes.push_back(constant(operands[0], Tensor::of(all, i + 1 < count ? Shape{256, 1} : Shape{256})));
  Arguments inputs = {function(codes)};
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return op("headrace.Lookup", inputs);
}

Value map_real(const Call& call, size_t count, const Pointwise& function) {
  if (!call.tensor(0).is_quantised()) {
    Values operands;
    for (size_t i = 0; i < count; ++i) operands.push_back(call.real(i));
    return function(operands);
  }
  return tabulate(call, count, [&](Values operands) {
    for (size_t i = 0; i < count; ++i) operands[i] = Grid(call.tensor(i)).real(operands[i]);
    const Value result = function(operands);
    return call.result().is_quantised() ? Grid(call.result()).codes(result) : result;
  });
}

DynamicCodes::DynamicCodes(const Value& x, const Axes& axes, bool is_asymmetric) {
  // A row of zeros gets any scale.
  const auto or_one = [](const Value& end, const Value& range) {
    return where(less(range.constant_like(0), range), end, range.constant_like(1));
  };
  if (!is_asymmetric) {
    const Value largest = reduce("Max", op("Abs", {x}), axes), range = or_one(largest, largest);
    scale = range / 127;
    steps = clamp(round_away(x * (127 / range)), -127, 127);
    return;
  }
  const Value below = at_least(-reduce("Min", x, axes), 0), above = at_least(reduce("Max", x, axes), 0);
  const Value wide = cast(below, DType::kFloat64),
              exact = (cast(or_one(above, above + below), DType::kFloat64) + wide) / 255;
  scale = cast(exact, DType::kFloat32);
  zero = -cast(op("Floor", {128.5 - wide / exact}), DType::kFloat32);
  steps = clamp(round_away(zero + x * (1 / scale)), -128, 127);
}

bool is_hybrid(const Call& call, size_t x, size_t weights) {
  return is_float(call.tensor(x).spec.dtype) && call.tensor(weights).is_quantised() &&
         size_of(call.tensor(weights).spec.dtype) == 1;
}

Tensor zero_of_weights(const TensorInfo& weights) {
  const std::vector<int64_t>& zeros = quantisation_of(weights).zero_points;
  if (std::ranges::count(zeros, zeros[0]) != std::ssize(zeros))
    throw Unsupported("with a zero point for each channel");
  return scalar_of(weights.spec.dtype, static_cast<double>(zeros[0]));
}

Value project_codes(const Call& call, const Value& x, const Grid& grid, size_t weights) {
  return op("MatMulInteger", {x, transpose(call.stored(weights), {1, 0}), grid.zero_code(),
                              zero_of_weights(call.tensor(weights))});
}

Value project(const Call& call, const Value& x, size_t weights, bool is_asymmetric) {
  const TensorInfo& w = call.tensor(weights);
  if (!is_hybrid(call, 0, weights))
    return op("MatMul", {x, transpose(cast(call.real(weights), x.dtype()), {1, 0})});
  const DynamicCodes codes(x, {-1}, is_asymmetric);
  // Old converters call these weights uint8, but store int8.
  const Value matrix = transpose(cast(call.stored(weights), DType::kInt8), {1, 0});
  Value sums = op("MatMulInteger", {codes.bytes(), matrix, Tensor::scalar<uint8_t>(128)});
  sums = cast(sums, DType::kFloat32);
  if (is_asymmetric) sums = sums - codes.zero * pick(reduce("Sum", cast(matrix, DType::kFloat32), {0}), 0);
  return sums * codes.scale * constant(x, Tensor::of(quantisation_of(w).scales));
}

}  // namespace hr::tflite
