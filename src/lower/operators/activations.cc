#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"

namespace hr::lower {
namespace {

Values lower_relu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {is_float(b.dtype(x)) ? b.clamp(x, 0, INFINITY) : b.binary(Op::kMax, x, b.scalar_like(x, 0))};
}

Value leak(Builder& b, Value x, Value slope) {
  return b.select(b.less(x, b.scalar_like(x, 0)), b.mul(x, slope), x);
}

Values lower_leaky_relu(Builder& b, const NodeContext& node) {
  return {leak(b, node.input(0), b.scalar_like(node.input(0), node.number("alpha", 0.01)))};
}

Values lower_prelu(Builder& b, const NodeContext& node) { return {leak(b, node.input(0), node.input(1))}; }

Values lower_clip_by_attributes(Builder& b, const NodeContext& node) {
  return {b.clamp(node.input(0), static_cast<float>(node.number("min", -INFINITY)),
                  static_cast<float>(node.number("max", INFINITY)))};
}

Values lower_clip(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const std::optional<double> low = node.has(1) ? b.number(node.input(1)) : -INFINITY;
  const std::optional<double> high = node.has(2) ? b.number(node.input(2)) : INFINITY;
  if (low && high && b.dtype(x) == DType::kFloat32)
    return {b.clamp(x, static_cast<float>(*low), static_cast<float>(*high))};
  if (node.has(1)) x = b.binary(Op::kMax, x, b.reshape(node.input(1), {}));
  return {node.has(2) ? b.binary(Op::kMin, x, b.reshape(node.input(2), {})) : x};
}

Values lower_hard_sigmoid(Builder& b, const NodeContext& node) {
  return {b.clamp(b.add(b.mul(node.input(0), node.number("alpha", 0.2)), node.number("beta", 0.5)), 0, 1)};
}

Values lower_gelu(Builder& b, const NodeContext& node) {
  return {b.unary(node.choice("approximate", {"none", "tanh"}) == "tanh" ? Op::kGeluTanh : Op::kGelu,
                  node.input(0))};
}

Values lower_swish(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.mul(x, b.unary(Op::kSigmoid, b.mul(x, node.number("alpha", 1))))};
}

template <bool kLog>
Values lower_softmax(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(-1), last = b.rank(node.input(0)) - 1;
  return {b.move_axis(b.emit(Op::kSoftmax, {b.move_axis(node.input(0), axis, last)}, ir::Softmax{kLog}), last,
                      axis)};
}

// Before opset 13, every axis from `axis` on is normalised together.
template <bool kLog>
Values lower_flattened_softmax(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const int64_t axis = node.axis(1);
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(product(shape, axis, std::ssize(shape)));
  return {b.reshape(b.emit(Op::kSoftmax, {b.reshape(node.input(0), rows)}, ir::Softmax{kLog}), shape)};
}

Value first_largest(Builder& b, Value x, int64_t axis) {
  if (b.type(x).size() == 0) return x;
  const Value best = b.emit(Op::kArgMax, {x}, ir::ArgMax{axis, false, false});
  return b.cast(b.equal(best, count_along(b, b.shape(x)[axis], axis, b.rank(x))), b.dtype(x));
}

Values lower_hardmax(Builder& b, const NodeContext& node) {
  return {first_largest(b, node.input(0), node.axis(-1))};
}

Values lower_flattened_hardmax(Builder& b, const NodeContext& node) {
  return {b.reshape(first_largest(b, node.as(b, "Flatten", node.inputs())[0], 1), b.shape(node.input(0)))};
}

// x above 0, and alpha * (e^(x / width) - 1) below.
Value exponential(Builder& b, Value x, double alpha, double width) {
  const Value below = b.mul(b.unary(Op::kExpm1, b.clamp(b.mul(x, 1 / width), -80, INFINITY)), alpha);
  return b.select(b.less(b.scalar_like(x, 0), x), x, below);
}

Values lower_elu(Builder& b, const NodeContext& node) {
  return {exponential(b, node.input(0), node.number("alpha", 1), 1)};
}
Values lower_celu(Builder& b, const NodeContext& node) {
  return {exponential(b, node.input(0), node.number("alpha", 1), node.number("alpha", 1))};
}

Values lower_selu(Builder& b, const NodeContext& node) {
  return {b.mul(exponential(b, node.input(0), node.number("alpha", 1.67326319), 1),
                node.number("gamma", 1.05070102))};
}

// At 0, a maximum has the right slope of one half, where a clamp has none.
Values lower_softplus(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.add(b.max(x, b.scalar_like(x, 0)),
                b.unary(Op::kLog1p, b.unary(Op::kExp, b.unary(Op::kNeg, b.unary(Op::kAbs, x)))))};
}

Values lower_mish(Builder& b, const NodeContext& node) {
  return {b.mul(node.input(0), b.unary(Op::kTanh, lower_softplus(b, node)[0]))};
}
Values lower_softsign(Builder& b, const NodeContext& node) {
  return {b.div(node.input(0), b.add(b.unary(Op::kAbs, node.input(0)), 1))};
}

Values lower_thresholded_relu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.select(b.less(b.scalar_like(x, node.number("alpha", 1)), x), x, b.scalar_like(x, 0))};
}

Values lower_shrink(Builder& b, const NodeContext& node) {
  const DType dtype = b.dtype(node.input(0));
  const Value x = b.cast(node.input(0), is_float(dtype) ? dtype : DType::kFloat64);
  const double limit = node.number("lambd", 0.5), bias = node.number("bias", 0);
  const Value above = b.select(b.less(b.scalar_like(x, limit), x), b.add(x, -bias), b.scalar_like(x, 0));
  return {b.cast(b.select(b.less(x, b.scalar_like(x, -limit)), b.add(x, bias), above), dtype)};
}

template <Values (*kGate)(Builder&, const NodeContext&)>
Values lower_gated(Builder& b, const NodeContext& node) {
  return {b.mul(kGate(b, node)[0], node.input(1, b.shape(node.input(0))))};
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
  NodeDef def;
  for (int i = 0; i < known->parameters; ++i) {
    std::vector<double>& given = i == 0 ? alphas : betas;
    if (given.empty()) continue;
    def.attributes[i == 0 ? "alpha" : known->second] = given[0];
    given.erase(given.begin());
  }
  const Values inputs = {x};
  const NodeContext node(b, def, kNewestOpset, inputs);
  if (known->name == "Affine") return b.add(b.mul(x, node.number("alpha", 1)), node.number("beta", 0));
  if (known->name == "ScaledTanh")
    return b.mul(b.unary(Op::kTanh, b.mul(x, node.number("beta", 1))), node.number("alpha", 1));
  if (known->name == "ParametricSoftplus")
    return b.mul(node.as(b, "Softplus", {b.mul(x, node.number("beta", 1))})[0], node.number("alpha", 1));
  return node.as(b, known->name, inputs)[0];
}

Value fused_activation(Builder& b, const NodeContext& node, Value x) {
  const auto* name = node.find<std::string>("activation");
  if (name == nullptr || name->empty()) return x;
  std::vector<double> alphas = node.numbers("activation_params"),
                      betas(alphas.begin() + (alphas.empty() ? 0 : 1), alphas.end());
  if (*name == "Clip" && alphas.size() == 2)
    return b.clamp(x, static_cast<float>(alphas[0]), static_cast<float>(alphas[1]));
  if (const auto* alpha = node.find<double>("activation_alpha")) alphas = {*alpha};
  if (const auto* beta = node.find<double>(*name == "Selu" ? "activation_gamma" : "activation_beta"))
    betas = {*beta};
  return activate(b, *name, x, alphas, betas);
}

std::span<const Lowering> activation_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Celu", .since = 12, .code = lower_celu, .attributes = "alpha:float"},
      {.op = "Clip", .since = 6, .code = lower_clip_by_attributes, .attributes = "min:float max:float"},
      {.op = "Clip", .since = 11, .code = lower_clip, .inputs = {1, 3}},
      {.op = "Elu", .since = 6, .code = lower_elu, .attributes = "alpha:float"},
      {.op = "GeGLU",
       .since = 29,
       .code = lower_gated<lower_gelu>,
       .inputs = {2, 2},
       .attributes = "approximate:string"},
      {.op = "Gelu", .since = 20, .code = lower_gelu, .attributes = "approximate:string"},
      {.op = "HardSigmoid", .since = 6, .code = lower_hard_sigmoid, .attributes = "alpha:float beta:float"},
      {.op = "HardSwish", .since = 14, .code = lower_unary<Op::kHardSwish>},
      {.op = "Hardmax", .since = 1, .code = lower_flattened_hardmax, .attributes = "axis:int"},
      {.op = "Hardmax", .since = 13, .code = lower_hardmax, .attributes = "axis:int"},
      {.op = "LeakyRelu", .since = 6, .code = lower_leaky_relu, .attributes = "alpha:float"},
      {.op = "LogSoftmax", .since = 1, .code = lower_flattened_softmax<true>, .attributes = "axis:int"},
      {.op = "LogSoftmax", .since = 13, .code = lower_softmax<true>, .attributes = "axis:int"},
      {.op = "Mish", .since = 18, .code = lower_mish},
      {.op = "PRelu", .since = 7, .code = lower_prelu, .inputs = {2, 2}},
      {.op = "Relu", .since = 6, .code = lower_relu},
      {.op = "Selu", .since = 6, .code = lower_selu, .attributes = "alpha:float gamma:float"},
      {.op = "Shrink", .since = 9, .code = lower_shrink, .attributes = "bias:float lambd:float"},
      {.op = "Sigmoid", .since = 6, .code = lower_unary<Op::kSigmoid>},
      {.op = "Softmax", .since = 1, .code = lower_flattened_softmax<false>, .attributes = "axis:int"},
      {.op = "Softmax", .since = 13, .code = lower_softmax<false>, .attributes = "axis:int"},
      {.op = "Softplus", .since = 1, .code = lower_softplus},
      {.op = "Softsign", .since = 1, .code = lower_softsign},
      {.op = "SwiGLU",
       .since = 28,
       .code = lower_gated<lower_swish>,
       .inputs = {2, 2},
       .attributes = "alpha:float"},
      {.op = "Swish", .since = 24, .code = lower_swish, .attributes = "alpha:float"},
      {.op = "Tanh", .since = 6, .code = lower_unary<Op::kTanh>},
      {.op = "ThresholdedRelu", .since = 10, .code = lower_thresholded_relu, .attributes = "alpha:float"},
  };
  return kTable;
}

}  // namespace hr::lower
