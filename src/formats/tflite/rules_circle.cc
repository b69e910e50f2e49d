// The operators that only circle has.
#include "formats/tflite/quantised.h"
#include "formats/tflite/window.h"

namespace hr::tflite {
namespace {

// An image is channels-last, but data of rank 3 is [batch, channels, length].
Values instance_norm(const Call& call) {
  const Value x = call.real(0);
  const bool is_image = call.rank(0) != 3;
  const Axes axes = is_image ? Axes{1, 2} : Axes{2};
  const auto per_channel = [&](size_t input) {
    return unsqueeze(flat(call.real(input)), is_image ? Axes() : Axes{1});
  };
  const Value centred = x - reduce("Mean", x, axes);
  const Value deviation = op("Sqrt", {reduce("Mean", centred * centred, axes) + call.number(0)});
  return {activate(centred * (per_channel(1) / deviation) + per_channel(2), activation_in(call, 1))};
}

Values rms_norm(const Call& call) {
  const Value x = call.real(0);
  return {x / op("Sqrt", {reduce("Mean", x * x, {-1}) + call.number(0)}) * call.real(1)};
}

// The tables are as wide as the data. GPT-NeoX pairs the two halves, and GPT-J neighbours.
Values rotate(const Call& call) {
  const Value x = call.real(0);
  const int64_t axis = call.integer(0) == 0 ? -2 : -1;
  const Value pairs = reshape(x, concat({sizes(x, 0, -1), axis == -2 ? Shape{2, -1} : Shape{-1, 2}}));
  const Value turned = reshape(concat({-part(pairs, 1, 2, axis), part(pairs, 0, 1, axis)}, axis), sizes(x));
  return {x * call.real(2) + turned * call.real(1)};
}

// The inputs are x, the weights and the bias for it, those for the state, and the state. Gates are in ONNX's
// order.
Values gru(const Call& call) {
  if (const Activation activation = activation_in(call, 0);
      activation != Activation::kNone && activation != Activation::kTanh)
    throw Unsupported("with a fused activation other than tanh");
  const auto swapped = [&](const Value& x) { return call.flag(2) ? x : transpose(x, {1, 0, 2}); };
  const Value x = swapped(call.real(0)), recurrent = call.real(3), units = size_along(recurrent, 1);
  const auto bias = [&](size_t input) {
    return call.has(input) ? flat(call.real(input)) : filled(x, 0, units * 3);
  };
  const Value state =
      op("Expand", {reshape(call.real(5), concat({Shape{1, -1}, units})), concat({size_along(x, 1), units})});
  const Values made = multi_op("GRU",
                               {x, unsqueeze(call.real(1), {0}), unsqueeze(recurrent, {0}),
                                unsqueeze(concat({bias(2), bias(4)}), {0}), Value(), state},
                               2, {{"hidden_size", call.size(3, 1)}, {"linear_before_reset", 1}});
  call.update(5, made[1]);
  if (call.flag(1)) return {swapped(squeeze(made[0], {1}))};
  return {call.result().shape.size() == 3 ? swapped(made[1]) : squeeze(made[1], {0})};
}

}  // namespace

std::span<const Rule> circle_rules() {
  static constexpr Rule kRules[] = {{"GRU", gru, 251},
                                    {"INSTANCE_NORM", instance_norm, 254},
                                    {"RMS_NORM", rms_norm, 250},
                                    {"ROPE", rotate, 249}};
  return kRules;
}

}  // namespace hr::tflite
