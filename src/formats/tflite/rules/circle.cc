// The operators that only circle has.
#include <span>

#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"

namespace hr::tflite {
namespace {

struct InstanceNormOptions {
  static constexpr int kTag = 254;
  enum : uint8_t { kEpsilon, kActivation };
};

struct CircleGruOptions {
  static constexpr int kTag = 251;
  enum : uint8_t { kActivation, kReturnSequences, kTimeMajor };
};

struct RmsNormOptions {
  static constexpr int kTag = 250;
  enum : uint8_t { kEpsilon };
};

struct RopeOptions {
  static constexpr int kTag = 249;
  enum : uint8_t { kMode };
};

// An image is channels-last, but data of rank 3 is [batch, channels, length].
Values instance_norm(const OperatorContext& ctx) {
  const Value x = ctx.real(0);
  const bool is_image = ctx.declared_rank(0) != 3;
  const Axes axes = is_image ? Axes{1, 2} : Axes{2};
  const auto per_channel = [&](size_t input) {
    const Value values = flatten(ctx.real(input));
    return is_image ? values : unsqueeze(values, {1});
  };
  const Value centred = x - reduce("Mean", x, axes);
  const Value variance = reduce("Mean", centred * centred, axes);
  const Value scale = per_channel(1) / op("Sqrt", {variance + ctx.number(InstanceNormOptions::kEpsilon)});
  return {activate(centred * scale + per_channel(2), activation_in(ctx, InstanceNormOptions::kActivation))};
}

Values rms_norm(const OperatorContext& ctx) {
  const Value x = ctx.real(0);
  const Value mean_square = reduce("Mean", x * x, {-1});
  return {x / op("Sqrt", {mean_square + ctx.number(RmsNormOptions::kEpsilon)}) * ctx.real(1)};
}

// The tables are as wide as the data. Mode 0, GPT-NeoX's, pairs the two halves, and GPT-J's pairs neighbours.
Values rope(const OperatorContext& ctx) {
  enum Input : uint8_t { kData, kSin, kCos };
  const Value x = ctx.real(kData);
  const bool pairs_halves = ctx.integer(RopeOptions::kMode) == 0;
  const int64_t pair_axis = pairs_halves ? -2 : -1;
  const Value pairs = reshape(x, concat({shape_of(x, 0, -1), pairs_halves ? Shape{2, -1} : Shape{-1, 2}}));
  const Value first = slice(pairs, 0, 1, pair_axis);
  const Value second = slice(pairs, 1, 2, pair_axis);
  const Value perpendicular = reshape(concat({-second, first}, pair_axis), shape_of(x));
  return {x * ctx.real(kCos) + perpendicular * ctx.real(kSin)};
}

// The gates are in ONNX's order.
Values gru(const OperatorContext& ctx) {
  enum Input : uint8_t { kData, kInputWeights, kInputBias, kHiddenWeights, kHiddenBias, kState };
  const Activation activation = activation_in(ctx, CircleGruOptions::kActivation);
  if (activation != Activation::kNone && activation != Activation::kTanh)
    throw Unsupported("with a fused activation other than tanh");
  const auto swap_if_batch_first = [&](const Value& x) {
    return ctx.flag(CircleGruOptions::kTimeMajor) ? x : transpose(x, {1, 0, 2});
  };
  const Value x = swap_if_batch_first(ctx.real(kData));
  const Value hidden_weights = ctx.real(kHiddenWeights);
  const Value units = size_along(hidden_weights, 1);
  const auto bias = [&](Input input) {
    return ctx.has(input) ? flatten(ctx.real(input)) : filled(x, 0, units * 3);
  };
  const Value given_state = reshape(ctx.real(kState), concat({Shape{1, -1}, units}));
  const Value state = op("Expand", {given_state, concat({size_along(x, 1), units})});

  // ONNX's operands have a first axis for the directions.
  const Value w = unsqueeze(ctx.real(kInputWeights), {0});
  const Value r = unsqueeze(hidden_weights, {0});
  const Value biases = unsqueeze(concat({bias(kInputBias), bias(kHiddenBias)}), {0});
  const Attributes attributes = {{"hidden_size", ctx.declared_size(kHiddenWeights, 1)},
                                 {"linear_before_reset", 1}};
  const Values results = multi_op("GRU", {x, w, r, biases, Value(), state}, 2, attributes);
  const Value& last_state = results[1];
  ctx.update_state(kState, last_state);
  if (ctx.flag(CircleGruOptions::kReturnSequences)) return {swap_if_batch_first(squeeze(results[0], {1}))};
  return {ctx.result().shape.size() == 3 ? swap_if_batch_first(last_state) : squeeze(last_state, {0})};
}

}  // namespace

std::span<const Rule> circle_rules() {
  static constexpr Rule kRules[] = {
      {"GRU", gru, CircleGruOptions::kTag},
      {"INSTANCE_NORM", instance_norm, InstanceNormOptions::kTag},
      {"RMS_NORM", rms_norm, RmsNormOptions::kTag},
      {"ROPE", rope, RopeOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
