// Activations, normalisations, and the ways in and out of quantised data.
#include <fixedpoint/fixedpoint.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

Values apply(const Call& call, const std::string& type, const Attributes& attributes = {}) {
  return {map_real(call, 1, [&](const Values& x) { return op(type, {x[0]}, attributes); })};
}

Values bounded(const Call& call, double low, double high) {
  if (!call.tensor(0).is_quantised())
    return {std::isinf(high) ? at_least(call.stored(0), low) : clamp(call.stored(0), low, high)};
  const Grid from(call.tensor(0)), to(call.result());
  return {tabulate(call, 1, [&](const Values& x) {
    return requantise(from.centred(x[0]), {from.scale / to.scale}, to.within(low, high));
  })};
}

// `negative` holds the products for the codes below zero, in units of `scale`.
Value with_slope(const Call& call, const Value& centred, const Value& negative, float scale) {
  const Grid from(call.tensor(0)), to(call.result());
  return where(less(centred, centred.constant_like(0)), requantise(negative, {scale / to.scale}, to),
               requantise(centred, {from.scale / to.scale}, to));
}

Values leaky_relu(const Call& call) {
  if (!call.tensor(0).is_quantised()) return apply(call, "LeakyRelu", {{"alpha", call.number(0)}});
  const Grid from(call.tensor(0));
  return {tabulate(call, 1, [&](const Values& x) {
    const Value centred = from.centred(x[0]);
    return with_slope(call, centred, centred, from.scale * static_cast<float>(call.number(0)));
  })};
}

Values prelu(const Call& call) {
  if (!call.tensor(0).is_quantised()) return {op("PRelu", {call[0], call.real(1)})};
  const Grid from(call.tensor(0)), slope(call.tensor(1));
  return {tabulate(call, 2, [&](const Values& x) {
    const Value centred = from.centred(x[0]);
    return with_slope(call, centred, centred * slope.centred(x[1]), from.scale * slope.scale);
  })};
}

// TFLite works in 16-bit fixed point, which is often a step from the nearest code.
uint8_t hard_swish_code(int64_t code, const Grid& from, const Grid& to) {
  const auto saturated = [](int64_t x) {
    return static_cast<int16_t>(std::clamp<int64_t>(x, INT16_MIN, INT16_MAX));
  };
  const auto times = [&](int16_t x, const FixedPoint& factor) {
    return gemmlowp::SaturatingRoundingDoublingHighMul(
        x, saturated((int64_t{factor.multiplier} + 0x8000) >> 16));
  };
  const float unit = from.scale / 128;
  const FixedPoint to_output(unit / to.scale), to_gate(unit / (3.0F / 32768));
  const int16_t x = saturated((code - from.zero) * 128);
  int64_t gate = times(saturated(int64_t{x} << std::max(to_gate.shift - 1, 0)), to_gate);
  gate = to_gate.shift > 0 ? saturated(2 * gate)
                           : gemmlowp::RoundingDivideByPOT(static_cast<int32_t>(gate), -to_gate.shift);
  const auto product = static_cast<int32_t>(((gate + 0x8000) >> 1) * times(x, to_output) / 0x8000);
  const int64_t steps = to_output.shift > 0 ? int64_t{product} << to_output.shift
                                            : gemmlowp::RoundingDivideByPOT(product, -to_output.shift);
  return std::clamp(steps + to.zero, to.low, to.high);
}

Values hard_swish(const Call& call) {
  if (!call.tensor(0).is_quantised() || size_of(call.tensor(0).spec.dtype) > 1)
    return apply(call, "HardSwish");
  std::vector<uint8_t> table;
  for (int code = 0; code < 256; ++code)
    table.push_back(hard_swish_code(code, Grid(call.tensor(0)), Grid(call.result())));
  return {op("headrace.Lookup", {Tensor::of(table), call[0]})};
}

Values softmax(const Call& call) {
  const double beta = call.number(0);
  return {op("Softmax", {beta == 1 ? call.real(0) : call.real(0) * beta})};
}

Values l2_normalise(const Call& call) {
  const Value x = call.real(0);
  return {activate(x / at_least(reduce("L2", x, {-1}), 1e-6), activation_in(call, 0))};
}

Values local_response_normalise(const Call& call) {
  const int64_t size = 2 * call.integer(0) + 1;
  const Attributes attributes = {{"size", size},
                                 {"bias", call.number(1)},
                                 {"alpha", call.number(2) * static_cast<double>(size)},
                                 {"beta", call.number(3)}};
  return {transpose(op("LRN", {transpose(call.real(0), {0, 3, 1, 2})}, attributes), {0, 2, 3, 1})};
}

Values quantise(const Call& call) {
  const TensorInfo& result = call.result();
  if (result.spec.quantisation && result.spec.quantisation->scales.size() > 1) {
    const Quantisation& channels = *result.spec.quantisation;
    Shape shape(result.shape.size() - channels.axis, 1);
    shape[0] = std::ssize(channels.scales);
    const Value x = call.real(0), zero = constant(x, Tensor::of(channels.zero_points, shape));
    const Value steps =
        round_away(x / constant(x, Tensor::of(channels.scales, shape))) + cast(zero, x.dtype());
    const Grid range(result.spec.dtype);
    return {cast(clamp(steps, static_cast<double>(range.low), static_cast<double>(range.high)), range.dtype)};
  }
  const Grid to(result);
  if (!call.tensor(0).spec.quantisation) return {to.codes(call[0])};
  const Grid from(call.tensor(0));
  if (from == to) return {call[0]};
  return {tabulate(call, 1, [&](const Values& x) {
    return requantise(from.centred(x[0]), {double{from.scale} / to.scale}, to);
  })};
}

Values fake_quantise(const Call& call) {
  const auto low = static_cast<float>(call.number(0)), high = static_cast<float>(call.number(1));
  if (call.integer(2) < 2 || call.integer(2) > 16 || !(low < high))
    fail<ModelError>("it needs a range and 2 to 16 bits, but has ", call.integer(2), " bits");
  const float first = call.flag(3) ? 1 : 0, last = static_cast<float>((1 << call.integer(2)) - 1);
  const float scale = (high - low) / (last - first),
              zero = std::round(std::clamp(first - low / scale, first, last));
  const float least = (first - zero) * scale, greatest = (last - zero) * scale;
  return {round_away((clamp(call[0], least, greatest) - least) * (1 / scale)) * scale + least};
}

}  // namespace

std::span<const Rule> activation_rules() {
  static constexpr Rule kRules[] = {
      {"DEQUANTIZE", [](const Call& call) { return Values{call.real(0)}; }},
      {"ELU", [](const Call& call) { return apply(call, "Elu"); }},
      {"FAKE_QUANT", fake_quantise, 58},
      {"GELU",
       [](const Call& call) {
         return apply(call, "Gelu", {{"approximate", call.flag(0) ? "tanh" : "none"}});
       },
       116},
      {"HARD_SWISH", hard_swish},
      {"L2_NORMALIZATION", l2_normalise, 12},
      {"LEAKY_RELU", leaky_relu, 75},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalise, 13},
      {"LOGISTIC", [](const Call& call) { return apply(call, "Sigmoid"); }},
      {"LOG_SOFTMAX", [](const Call& call) { return Values{op("LogSoftmax", {call.real(0)})}; }},
      {"PRELU", prelu},
      {"QUANTIZE", quantise},
      {"RELU", [](const Call& call) { return bounded(call, 0, INFINITY); }},
      {"RELU6", [](const Call& call) { return bounded(call, 0, 6); }},
      {"RELU_0_TO_1", [](const Call& call) { return bounded(call, 0, 1); }},
      {"RELU_N1_TO_1", [](const Call& call) { return bounded(call, -1, 1); }},
      {"SOFTMAX", softmax, 9},
      {"TANH", [](const Call& call) { return apply(call, "Tanh"); }},
  };
  return kRules;
}

}  // namespace hr::tflite
