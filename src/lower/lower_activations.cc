#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_relu(Builder& b, const Call& call) {
  const Value x = call.input(0);
  return {is_float(b.dtype(x)) ? b.clamp(x, 0, INFINITY) : b.binary(Op::kMax, x, b.scalar_like(x, 0))};
}

Value leak(Builder& b, Value x, Value slope) {
  return b.select(b.less(x, b.scalar_like(x, 0)), b.mul(x, slope), x);
}

Values lower_leaky_relu(Builder& b, const Call& call) {
  return {leak(b, call.input(0), b.scalar_like(call.input(0), call.number("alpha", 0.01)))};
}

Values lower_prelu(Builder& b, const Call& call) { return {leak(b, call.input(0), call.input(1))}; }

Values lower_clip_by_attributes(Builder& b, const Call& call) {
  return {b.clamp(call.input(0), static_cast<float>(call.number("min", -INFINITY)),
                  static_cast<float>(call.number("max", INFINITY)))};
}

Values lower_clip(Builder& b, const Call& call) {
  Value x = call.input(0);
  const std::optional<double> low = call.has(1) ? b.number(call.input(1)) : -INFINITY;
  const std::optional<double> high = call.has(2) ? b.number(call.input(2)) : INFINITY;
  if (low && high && b.dtype(x) == DType::kFloat32)
    return {b.clamp(x, static_cast<float>(*low), static_cast<float>(*high))};
  if (call.has(1)) x = b.binary(Op::kMax, x, b.reshape(call.input(1), {}));
  return {call.has(2) ? b.binary(Op::kMin, x, b.reshape(call.input(2), {})) : x};
}

Values lower_hard_sigmoid(Builder& b, const Call& call) {
  return {b.clamp(b.add(b.mul(call.input(0), call.number("alpha", 0.2)), call.number("beta", 0.5)), 0, 1)};
}

Values lower_gelu(Builder& b, const Call& call) {
  return {b.unary(call.choice("approximate", {"none", "tanh"}) == "tanh" ? Op::kGeluTanh : Op::kGelu,
                  call.input(0))};
}

Values lower_swish(Builder& b, const Call& call) {
  const Value x = call.input(0);
  return {b.mul(x, b.unary(Op::kSigmoid, b.mul(x, call.number("alpha", 1))))};
}

template <bool kLog>
Values lower_softmax(Builder& b, const Call& call) {
  const int64_t axis = call.axis(-1), last = b.rank(call.input(0)) - 1;
  return {b.move_axis(b.emit(Op::kSoftmax, {b.move_axis(call.input(0), axis, last)}, ir::Softmax{kLog}), last,
                      axis)};
}

// Before opset 13, every axis from `axis` on is normalised together.
template <bool kLog>
Values lower_flattened_softmax(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const int64_t axis = call.axis(1);
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(product(shape, axis, std::ssize(shape)));
  return {b.reshape(b.emit(Op::kSoftmax, {b.reshape(call.input(0), rows)}, ir::Softmax{kLog}), shape)};
}

Values lower_dropout(Builder& b, const Call& call) {
  if (call.has(2) && call.integer_in(2) != 0 && (!call.has(1) || call.number_in(1) != 0)) {
    fail<ModelError>("it is in training mode; export the model in evaluation mode");
  }
  const Value x = call.input(0);
  return {x, b.filled(call.opset() < 10 ? b.dtype(x) : DType::kBool, b.shape(x), 1)};
}

}  // namespace

std::span<const Lowering> activation_lowerings() {
  static constexpr Lowering kTable[] = {
      {"Clip", 6, lower_clip_by_attributes, {1, 1}, "min:f max:f"},
      {"Clip", 11, lower_clip, {1, 3}},
      {"Dropout", 7, lower_dropout, {1, 3}, "ratio:f seed:i", inputs_from(1, 2), 2},
      {"Gelu", 20, lower_gelu, {1, 1}, "approximate:s"},
      {"HardSigmoid", 6, lower_hard_sigmoid, {1, 1}, "alpha:f beta:f"},
      {"HardSwish", 14, lower_unary<Op::kHardSwish>},
      {"LeakyRelu", 6, lower_leaky_relu, {1, 1}, "alpha:f"},
      {"LogSoftmax", 1, lower_flattened_softmax<true>, {1, 1}, "axis:i"},
      {"LogSoftmax", 13, lower_softmax<true>, {1, 1}, "axis:i"},
      {"PRelu", 7, lower_prelu, {2, 2}},
      {"Relu", 6, lower_relu},
      {"Sigmoid", 6, lower_unary<Op::kSigmoid>},
      {"Softmax", 1, lower_flattened_softmax<false>, {1, 1}, "axis:i"},
      {"Softmax", 13, lower_softmax<false>, {1, 1}, "axis:i"},
      {"Swish", 24, lower_swish, {1, 1}, "alpha:f"},
      {"Tanh", 6, lower_unary<Op::kTanh>},
  };
  return kTable;
}

}  // namespace hr::lower
