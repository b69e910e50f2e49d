#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/parts.h"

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

Value first_largest(Builder& b, Value x, int64_t axis) {
  if (b.type(x).size() == 0) return x;
  const Value best = b.emit(Op::kArgMax, {x}, ir::ArgMax{axis, false, false});
  return b.cast(b.equal(best, count_along(b, b.shape(x)[axis], axis, b.rank(x))), b.dtype(x));
}

Values lower_hardmax(Builder& b, const Call& call) {
  return {first_largest(b, call.input(0), call.axis(-1))};
}

Values lower_flattened_hardmax(Builder& b, const Call& call) {
  return {b.reshape(first_largest(b, call.as(b, "Flatten", call.inputs())[0], 1), b.shape(call.input(0)))};
}

// x above 0, and alpha * (e^(x / width) - 1) below.
Value exponential(Builder& b, Value x, double alpha, double width) {
  const Value below = b.mul(b.unary(Op::kExpm1, b.clamp(b.mul(x, 1 / width), -80, INFINITY)), alpha);
  return b.select(b.less(b.scalar_like(x, 0), x), x, below);
}

Values lower_elu(Builder& b, const Call& call) {
  return {exponential(b, call.input(0), call.number("alpha", 1), 1)};
}
Values lower_celu(Builder& b, const Call& call) {
  return {exponential(b, call.input(0), call.number("alpha", 1), call.number("alpha", 1))};
}

Values lower_selu(Builder& b, const Call& call) {
  return {b.mul(exponential(b, call.input(0), call.number("alpha", 1.67326319), 1),
                call.number("gamma", 1.05070102))};
}

// At 0, a maximum has the right slope of one half, where a clamp has none.
Values lower_softplus(Builder& b, const Call& call) {
  const Value x = call.input(0);
  return {b.add(b.max(x, b.scalar_like(x, 0)),
                b.unary(Op::kLog1p, b.unary(Op::kExp, b.unary(Op::kNeg, b.unary(Op::kAbs, x)))))};
}

Values lower_mish(Builder& b, const Call& call) {
  return {b.mul(call.input(0), b.unary(Op::kTanh, lower_softplus(b, call)[0]))};
}
Values lower_softsign(Builder& b, const Call& call) {
  return {b.div(call.input(0), b.add(b.unary(Op::kAbs, call.input(0)), 1))};
}

Values lower_thresholded_relu(Builder& b, const Call& call) {
  const Value x = call.input(0);
  return {b.select(b.less(b.scalar_like(x, call.number("alpha", 1)), x), x, b.scalar_like(x, 0))};
}

Values lower_shrink(Builder& b, const Call& call) {
  const DType dtype = b.dtype(call.input(0));
  const Value x = b.cast(call.input(0), is_float(dtype) ? dtype : DType::kFloat64);
  const double limit = call.number("lambd", 0.5), bias = call.number("bias", 0);
  const Value above = b.select(b.less(b.scalar_like(x, limit), x), b.add(x, -bias), b.scalar_like(x, 0));
  return {b.cast(b.select(b.less(x, b.scalar_like(x, -limit)), b.add(x, bias), above), dtype)};
}

template <Values (*kGate)(Builder&, const Call&)>
Values lower_gated(Builder& b, const Call& call) {
  return {b.mul(kGate(b, call)[0], call.input(1, b.shape(call.input(0))))};
}

}  // namespace

Value activate(Builder& b, std::string_view name, Value x, std::vector<double>& alphas,
               std::vector<double>& betas) {
  struct Known {
    std::string_view name;
    int parameters;
    const char* second = "beta";
  };
  static constexpr Known kKnown[] = {{"Affine", 2},
                                     {"Celu", 1},
                                     {"Elu", 1},
                                     {"HardSigmoid", 2},
                                     {"HardSwish", 0},
                                     {"LeakyRelu", 1},
                                     {"ParametricSoftplus", 2},
                                     {"Relu", 0},
                                     {"ScaledTanh", 2},
                                     {"Selu", 2, "gamma"},
                                     {"Sigmoid", 0},
                                     {"Softplus", 0},
                                     {"Softsign", 0},
                                     {"Tanh", 0},
                                     {"ThresholdedRelu", 1}};
  const auto* known = std::ranges::find_if(kKnown, [&](const Known& row) {
    return std::ranges::equal(row.name, name, [](char p, char q) { return (p | 32) == (q | 32); });
  });
  if (known == std::end(kKnown)) fail<ModelError>("activation ", quote(name), " is not supported");
  NodeDef node;
  for (int i = 0; i < known->parameters; ++i) {
    std::vector<double>& given = i == 0 ? alphas : betas;
    if (given.empty()) continue;
    node.attributes[i == 0 ? "alpha" : known->second] = given[0];
    given.erase(given.begin());
  }
  const Values inputs = {x};
  const Call call(b, node, kNewestOpset, inputs);
  if (known->name == "Affine") return b.add(b.mul(x, call.number("alpha", 1)), call.number("beta", 0));
  if (known->name == "ScaledTanh")
    return b.mul(b.unary(Op::kTanh, b.mul(x, call.number("beta", 1))), call.number("alpha", 1));
  if (known->name == "ParametricSoftplus")
    return b.mul(call.as(b, "Softplus", {b.mul(x, call.number("beta", 1))})[0], call.number("alpha", 1));
  return call.as(b, known->name, inputs)[0];
}

Value fused_activation(Builder& b, const Call& call, Value x) {
  const auto* name = call.find<std::string>("activation");
  if (name == nullptr || name->empty()) return x;
  std::vector<double> alphas = call.numbers("activation_params"),
                      betas(alphas.begin() + (alphas.empty() ? 0 : 1), alphas.end());
  if (*name == "Clip" && alphas.size() == 2)
    return b.clamp(x, static_cast<float>(alphas[0]), static_cast<float>(alphas[1]));
  if (const auto* alpha = call.find<double>("activation_alpha")) alphas = {*alpha};
  if (const auto* beta = call.find<double>(*name == "Selu" ? "activation_gamma" : "activation_beta"))
    betas = {*beta};
  return activate(b, *name, x, alphas, betas);
}

std::span<const Lowering> activation_lowerings() {
  static constexpr Lowering kTable[] = {
      {"Celu", 12, lower_celu, {1, 1}, "alpha:f"},
      {"Clip", 6, lower_clip_by_attributes, {1, 1}, "min:f max:f"},
      {"Clip", 11, lower_clip, {1, 3}},
      {"Elu", 6, lower_elu, {1, 1}, "alpha:f"},
      {"GeGLU", 29, lower_gated<lower_gelu>, {2, 2}, "approximate:s"},
      {"Gelu", 20, lower_gelu, {1, 1}, "approximate:s"},
      {"HardSigmoid", 6, lower_hard_sigmoid, {1, 1}, "alpha:f beta:f"},
      {"HardSwish", 14, lower_unary<Op::kHardSwish>},
      {"Hardmax", 1, lower_flattened_hardmax, {1, 1}, "axis:i"},
      {"Hardmax", 13, lower_hardmax, {1, 1}, "axis:i"},
      {"LeakyRelu", 6, lower_leaky_relu, {1, 1}, "alpha:f"},
      {"LogSoftmax", 1, lower_flattened_softmax<true>, {1, 1}, "axis:i"},
      {"LogSoftmax", 13, lower_softmax<true>, {1, 1}, "axis:i"},
      {"Mish", 18, lower_mish},
      {"PRelu", 7, lower_prelu, {2, 2}},
      {"Relu", 6, lower_relu},
      {"Selu", 6, lower_selu, {1, 1}, "alpha:f gamma:f"},
      {"Shrink", 9, lower_shrink, {1, 1}, "bias:f lambd:f"},
      {"Sigmoid", 6, lower_unary<Op::kSigmoid>},
      {"Softmax", 1, lower_flattened_softmax<false>, {1, 1}, "axis:i"},
      {"Softmax", 13, lower_softmax<false>, {1, 1}, "axis:i"},
      {"Softplus", 1, lower_softplus},
      {"Softsign", 1, lower_softsign},
      {"SwiGLU", 28, lower_gated<lower_swish>, {2, 2}, "alpha:f"},
      {"Swish", 24, lower_swish, {1, 1}, "alpha:f"},
      {"Tanh", 6, lower_unary<Op::kTanh>},
      {"ThresholdedRelu", 10, lower_thresholded_relu, {1, 1}, "alpha:f"},
  };
  return kTable;
}

}  // namespace hr::lower
