// Activations, normalisations, and the ways in and out of quantised data.
#include <fixedpoint/fixedpoint.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/fail.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/elementwise.h"
#include "formats/tflite/rules/window.h"

namespace hr::tflite {
namespace {

Values clamped(const OperatorContext& ctx, double low, double high) {
  if (!ctx.is_quantised(0))
    return {std::isinf(high) ? at_least(ctx.stored(0), low) : clamp(ctx.stored(0), low, high)};
  const QuantisedType from(ctx.tensor(0));
  const QuantisedType to = QuantisedType(ctx.result()).within(low, high);
  return {tabulate(
      ctx, 1, [&](const Values& x) { return requantise(from.centred(x[0]), {from.scale / to.scale}, to); })};
}

Values relu(const OperatorContext& ctx) { return clamped(ctx, 0, INFINITY); }
Values relu_6(const OperatorContext& ctx) { return clamped(ctx, 0, 6); }
Values relu_0_to_1(const OperatorContext& ctx) { return clamped(ctx, 0, 1); }
Values relu_minus_1_to_1(const OperatorContext& ctx) { return clamped(ctx, -1, 1); }

// `centred` is the input less its zero point. `if_negative` is the result below zero, in units of `scale`.
Value quantised_leak(const OperatorContext& ctx, const Value& centred, const Value& if_negative,
                     float scale) {
  const QuantisedType from(ctx.tensor(0));
  const QuantisedType to(ctx.result());
  return where(is_negative(centred), requantise(if_negative, {scale / to.scale}, to),
               requantise(centred, {from.scale / to.scale}, to));
}

Values leaky_relu(const OperatorContext& ctx) {
  const double alpha = ctx.number(LeakyReluOptions::kAlpha);
  if (!ctx.is_quantised(0)) return apply_unary(ctx, "LeakyRelu", {{"alpha", alpha}});
  const QuantisedType from(ctx.tensor(0));
  return {tabulate(ctx, 1, [&](const Values& x) {
    const Value centred = from.centred(x[0]);
    return quantised_leak(ctx, centred, centred, from.scale * static_cast<float>(alpha));
  })};
}

Values prelu(const OperatorContext& ctx) {
  if (!ctx.is_quantised(0)) return {op("PRelu", {ctx.input(0), ctx.real(1)})};
  const QuantisedType from(ctx.tensor(0));
  const QuantisedType slope(ctx.tensor(1));
  return {tabulate(ctx, 2, [&](const Values& x) {
    const Value centred = from.centred(x[0]);
    return quantised_leak(ctx, centred, centred * slope.centred(x[1]), from.scale * slope.scale);
  })};
}

int16_t saturate_to_int16(int64_t x) {
  return static_cast<int16_t>(std::clamp<int64_t>(x, INT16_MIN, INT16_MAX));
}

// By the factor's multiplier, rounded to 16 bits. Its shift is left to the caller.
int16_t multiply_int16(int16_t x, const FixedPoint& factor) {
  const int16_t multiplier = saturate_to_int16((int64_t{factor.multiplier} + 0x8000) >> 16);
  return gemmlowp::SaturatingRoundingDoublingHighMul(x, multiplier);
}

// TFLite works in 16-bit fixed point, which is often a step away from the nearest result.
uint8_t quantised_hard_swish(int64_t byte, const QuantisedType& from, const QuantisedType& to) {
  constexpr int kExtraPrecision = 128;
  const int16_t x = saturate_to_int16((byte - from.zero_point) * kExtraPrecision);
  const float unit = from.scale / kExtraPrecision;

  // The gate is x / 3, saturated to [-1, 1] with 15 bits of fraction, and then moved to [0, 1].
  const FixedPoint to_gate(unit / (3.0F / 32768));
  int64_t gate = multiply_int16(saturate_to_int16(int64_t{x} << std::max(to_gate.shift - 1, 0)), to_gate);
  gate = to_gate.shift > 0 ? saturate_to_int16(2 * gate)
                           : gemmlowp::RoundingDivideByPOT(static_cast<int32_t>(gate), -to_gate.shift);
  gate = (gate + 0x8000) >> 1;

  const FixedPoint to_output(unit / to.scale);
  const auto gated = static_cast<int32_t>(gate * multiply_int16(x, to_output) / 0x8000);
  const int64_t steps = to_output.shift > 0 ? int64_t{gated} << to_output.shift
                                            : gemmlowp::RoundingDivideByPOT(gated, -to_output.shift);
  return std::clamp(steps + to.zero_point, to.low, to.high);
}

Values hard_swish(const OperatorContext& ctx) {
  if (!ctx.tensor(0).is_quantised_to_bytes()) return apply_unary(ctx, "HardSwish");
  const QuantisedType from(ctx.tensor(0));
  const QuantisedType to(ctx.result());
  std::vector<uint8_t> table;
  for (int byte = 0; byte < 256; ++byte) table.push_back(quantised_hard_swish(byte, from, to));
  return {op("headrace.Lookup", {Tensor::of(table), ctx.input(0)})};
}

Values gelu(const OperatorContext& ctx) {
  return apply_unary(ctx, "Gelu", {{"approximate", ctx.flag(GeluOptions::kApproximate) ? "tanh" : "none"}});
}

Values softmax(const OperatorContext& ctx) {
  const double beta = ctx.number(SoftmaxOptions::kBeta);
  const Value x = ctx.real(0);
  return {op("Softmax", {beta == 1 ? x : x * beta})};
}

Values log_softmax(const OperatorContext& ctx) { return {op("LogSoftmax", {ctx.real(0)})}; }

Values l2_normalisation(const OperatorContext& ctx) {
  const Value x = ctx.real(0);
  const Value norm = at_least(reduce("L2", x, {-1}), 1e-6);
  return {activate(x / norm, activation_in(ctx, L2NormOptions::kActivation))};
}

Values local_response_normalisation(const OperatorContext& ctx) {
  using Options = LocalResponseNormalizationOptions;
  const int64_t size = 2 * ctx.integer(Options::kRadius) + 1;
  // ONNX divides alpha by the size.
  const Attributes attributes = {{"size", size},
                                 {"bias", ctx.number(Options::kBias)},
                                 {"alpha", ctx.number(Options::kAlpha) * static_cast<double>(size)},
                                 {"beta", ctx.number(Options::kBeta)}};
  return {channels_last(op("LRN", {channels_first(ctx.real(0))}, attributes))};
}

Value quantise_per_channel(const Value& x, const TensorInfo& result) {
  const Quantisation& channels = *result.spec.quantisation;
  Shape shape(result.shape.size() - channels.axis, 1);
  shape[0] = std::ssize(channels.scales);
  const Value scales = constant(x, Tensor::of(channels.scales, shape));
  const Value zero_points = constant(x, Tensor::of(channels.zero_points, shape));
  const Value steps = round_away(x / scales) + cast(zero_points, x.dtype());
  const QuantisedType range(result.spec.dtype);
  return cast(clamp(steps, static_cast<double>(range.low), static_cast<double>(range.high)), range.dtype);
}

Values quantise_rule(const OperatorContext& ctx) {
  if (ctx.result().is_quantised_per_channel()) return {quantise_per_channel(ctx.real(0), ctx.result())};
  const QuantisedType to(ctx.result());
  if (!ctx.tensor(0).spec.quantisation) return {to.quantise(ctx.input(0))};
  const QuantisedType from(ctx.tensor(0));
  if (from == to) return {ctx.input(0)};
  return {tabulate(ctx, 1, [&](const Values& x) {
    return requantise(from.centred(x[0]), {double{from.scale} / to.scale}, to);
  })};
}

Values dequantise_rule(const OperatorContext& ctx) { return {ctx.real(0)}; }

Values fake_quantise(const OperatorContext& ctx) {
  const auto low = static_cast<float>(ctx.number(FakeQuantOptions::kMin));
  const auto high = static_cast<float>(ctx.number(FakeQuantOptions::kMax));
  const int64_t bits = ctx.integer(FakeQuantOptions::kNumBits);
  if (bits < 2 || bits > 16 || !(low < high))
    fail<ModelError>("it needs a range and 2 to 16 bits, but has ", bits, " bits");
  const float first_level = ctx.flag(FakeQuantOptions::kNarrowRange) ? 1 : 0;
  const auto last_level = static_cast<float>((1 << bits) - 1);
  const float scale = (high - low) / (last_level - first_level);

  // The range is moved a little, so that 0 is one of the levels.
  const float zero_point = std::round(std::clamp(first_level - low / scale, first_level, last_level));
  const float nudged_low = (first_level - zero_point) * scale;
  const float nudged_high = (last_level - zero_point) * scale;
  const Value steps = round_away((clamp(ctx.input(0), nudged_low, nudged_high) - nudged_low) * (1 / scale));
  return {steps * scale + nudged_low};
}

}  // namespace

std::span<const Rule> activation_rules() {
  static constexpr Rule kRules[] = {
      {"DEQUANTIZE", dequantise_rule},
      {"ELU", unary<"Elu">},
      {"FAKE_QUANT", fake_quantise, FakeQuantOptions::kTag},
      {"GELU", gelu, GeluOptions::kTag},
      {"HARD_SWISH", hard_swish},
      {"L2_NORMALIZATION", l2_normalisation, L2NormOptions::kTag},
      {"LEAKY_RELU", leaky_relu, LeakyReluOptions::kTag},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalisation, LocalResponseNormalizationOptions::kTag},
      {"LOGISTIC", unary<"Sigmoid">},
      {"LOG_SOFTMAX", log_softmax},
      {"PRELU", prelu},
      {"QUANTIZE", quantise_rule},
      {"RELU", relu},
      {"RELU6", relu_6},
      {"RELU_0_TO_1", relu_0_to_1},
      {"RELU_N1_TO_1", relu_minus_1_to_1},
      {"SOFTMAX", softmax, SoftmaxOptions::kTag},
      {"TANH", unary<"Tanh">},
  };
  return kRules;
}

}  // namespace hr::tflite
