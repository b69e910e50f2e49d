// Activations, and softmax and its kin.
#include "lower/operators/activations.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_relu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {is_float(b.dtype(x)) ? b.clamp(x, 0, INFINITY) : b.max(x, b.scalar_like(x, 0))};
}

Value leaky_relu(Builder& b, Value x, Value slope) {
  const Value is_negative = b.less(x, b.scalar_like(x, 0));
  return b.select(is_negative, b.mul(x, slope), x);
}

Values lower_leaky_relu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {leaky_relu(b, x, b.scalar_like(x, node.number("alpha", 0.01)))};
}

Values lower_prelu(Builder& b, const NodeContext& node) {
  return {leaky_relu(b, node.input(0), node.input(1))};
}

Values lower_clip_by_attributes(Builder& b, const NodeContext& node) {
  const auto low = static_cast<float>(node.number("min", -INFINITY));
  const auto high = static_cast<float>(node.number("max", INFINITY));
  return {b.clamp(node.input(0), low, high)};
}

Values lower_clip(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const std::optional<double> low = node.has(1) ? b.number(node.input(1)) : -INFINITY;
  const std::optional<double> high = node.has(2) ? b.number(node.input(2)) : INFINITY;
  if (low && high && b.dtype(x) == DType::kFloat32)
    return {b.clamp(x, static_cast<float>(*low), static_cast<float>(*high))};
  if (node.has(1)) x = b.max(x, b.reshape(node.input(1), {}));
  if (node.has(2)) x = b.min(x, b.reshape(node.input(2), {}));
  return {x};
}

Values lower_hard_sigmoid(Builder& b, const NodeContext& node) {
  const Value scaled = b.mul(node.input(0), node.number("alpha", 0.2));
  return {b.clamp(b.add(scaled, node.number("beta", 0.5)), 0, 1)};
}

Values lower_gelu(Builder& b, const NodeContext& node) {
  const bool by_tanh = node.choice("approximate", {"none", "tanh"}) == "tanh";
  return {b.unary(by_tanh ? Op::kGeluTanh : Op::kGelu, node.input(0))};
}

Values lower_swish(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.mul(x, b.unary(Op::kSigmoid, b.mul(x, node.number("alpha", 1))))};
}

constexpr ir::Softmax kSoftmax = {.log = false};
constexpr ir::Softmax kLogSoftmax = {.log = true};

template <ir::Softmax kKind>
Values lower_softmax(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(-1);
  const int64_t last = b.rank(node.input(0)) - 1;
  const Value rows = b.move_axis(node.input(0), axis, last);
  return {b.move_axis(b.emit(Op::kSoftmax, {rows}, kKind), last, axis)};
}

// Before opset 13, every axis from `axis` on is normalised together.
template <ir::Softmax kKind>
Values lower_flattened_softmax(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t axis = node.axis(1);
  const Value rows = b.reshape(x, joined(part_of(shape, 0, axis), {product(shape, axis, b.rank(x))}));
  return {b.reshape(b.emit(Op::kSoftmax, {rows}, kKind), shape)};
}

// 1 at the first of the largest elements along `axis`, and 0 elsewhere.
Value hardmax(Builder& b, Value x, int64_t axis) {
  if (b.type(x).size() == 0) return x;
  const Value best = b.emit(Op::kArgMax, {x}, ir::ArgMax{.axis = axis});
  const Value positions = count_along(b, b.shape(x)[axis], axis, b.rank(x));
  return b.cast(b.equal(best, positions), b.dtype(x));
}

Values lower_hardmax(Builder& b, const NodeContext& node) {
  return {hardmax(b, node.input(0), node.axis(-1))};
}

Values lower_flattened_hardmax(Builder& b, const NodeContext& node) {
  const Value rows = node.as(b, "Flatten", node.inputs())[0];
  return {b.reshape(hardmax(b, rows, 1), b.shape(node.input(0)))};
}

// x above 0, and alpha * (e^(x / width) - 1) below.
Value elu(Builder& b, Value x, double alpha, double width = 1) {
  const Value exponent = b.clamp(b.mul(x, 1 / width), -80, INFINITY);
  const Value below = b.mul(b.unary(Op::kExpm1, exponent), alpha);
  return b.select(b.less(b.scalar_like(x, 0), x), x, below);
}

Values lower_elu(Builder& b, const NodeContext& node) {
  return {elu(b, node.input(0), node.number("alpha", 1))};
}

Values lower_celu(Builder& b, const NodeContext& node) {
  const double alpha = node.number("alpha", 1);
  return {elu(b, node.input(0), alpha, /*width=*/alpha)};
}

Values lower_selu(Builder& b, const NodeContext& node) {
  const Value unscaled = elu(b, node.input(0), node.number("alpha", 1.67326319));
  return {b.mul(unscaled, node.number("gamma", 1.05070102))};
}

// As max(x, 0) + log(1 + e^-|x|), which cannot overflow. At 0 the gradient of a maximum is the one half
// that softplus needs, while that of a clamp is 0.
Value softplus(Builder& b, Value x) {
  const Value positive_part = b.max(x, b.scalar_like(x, 0));
  const Value decay = b.unary(Op::kExp, b.unary(Op::kNeg, b.unary(Op::kAbs, x)));
  return b.add(positive_part, b.unary(Op::kLog1p, decay));
}

Values lower_softplus(Builder& b, const NodeContext& node) { return {softplus(b, node.input(0))}; }

Values lower_mish(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.mul(x, b.unary(Op::kTanh, softplus(b, x)))};
}

Values lower_softsign(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.div(x, b.add(b.unary(Op::kAbs, x), 1))};
}

Values lower_thresholded_relu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Value is_above = b.less(b.scalar_like(x, node.number("alpha", 1)), x);
  return {b.select(is_above, x, b.scalar_like(x, 0))};
}

Values lower_shrink(Builder& b, const NodeContext& node) {
  const DType dtype = b.dtype(node.input(0));
  const Value x = b.cast(node.input(0), is_float(dtype) ? dtype : DType::kFloat64);
  const double limit = node.number("lambd", 0.5);
  const double bias = node.number("bias", 0);
  const Value is_above = b.less(b.scalar_like(x, limit), x);
  const Value unless_below = b.select(is_above, b.add(x, -bias), b.scalar_like(x, 0));
  const Value is_below = b.less(x, b.scalar_like(x, -limit));
  return {b.cast(b.select(is_below, b.add(x, bias), unless_below), dtype)};
}

// A gated linear unit: the activation of the first input, times the second.
template <Values (*kActivation)(Builder&, const NodeContext&)>
Values lower_gated(Builder& b, const NodeContext& node) {
  const Value gate = kActivation(b, node)[0];
  return {b.mul(gate, node.input(1, b.shape(node.input(0))))};
}

// An activation that can be named, and what it calls the parameters that it takes.
struct ActivationRow {
  std::string_view name;
  const char* first_parameter = nullptr;
  const char* second_parameter = nullptr;
};

constexpr ActivationRow kNamedActivations[] = {
    {"Affine", "alpha", "beta"},
    {"Celu", "alpha"},
    {"Elu", "alpha"},
    {"HardSigmoid", "alpha", "beta"},
    {"HardSwish"},
    {"LeakyRelu", "alpha"},
    {"ParametricSoftplus", "alpha", "beta"},
    {"Relu"},
    {"ScaledTanh", "alpha", "beta"},
    {"Selu", "alpha", "gamma"},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", "alpha"},
};

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower_case = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, lower_case, lower_case);
}

}  // namespace

NamedActivation take_activation(std::string_view name, std::vector<double>& alphas,
                                std::vector<double>& betas) {
  const auto* row = std::ranges::find_if(
      kNamedActivations, [&](const ActivationRow& known) { return equal_ignoring_case(known.name, name); });
  if (row == std::end(kNamedActivations)) fail<ModelError>("activation ", quote(name), " is not supported");

  NamedActivation activation = {.name = row->name};
  const auto take_parameter = [&](const char* parameter, std::vector<double>& given) {
    if (parameter == nullptr || given.empty()) return;
    activation.parameters[parameter] = given.front();
    given.erase(given.begin());
  };
  take_parameter(row->first_parameter, alphas);
  take_parameter(row->second_parameter, betas);
  return activation;
}

Value activate(Builder& b, const NamedActivation& activation, Value x) {
  const NodeDef def = {.attributes = activation.parameters};
  const Values inputs = {x};
  const NodeContext node(b, NodeView(def, kNewestOpset), inputs);
  const double alpha = node.number("alpha", 1);
  // These three are not operators of the standard.
  if (activation.name == "Affine") return b.add(b.mul(x, alpha), node.number("beta", 0));
  if (activation.name == "ScaledTanh")
    return b.mul(b.unary(Op::kTanh, b.mul(x, node.number("beta", 1))), alpha);
  if (activation.name == "ParametricSoftplus")
    return b.mul(softplus(b, b.mul(x, node.number("beta", 1))), alpha);
  return node.as(b, activation.name, inputs)[0];
}

Value fused_activation(Builder& b, const NodeContext& node, Value x) {
  const auto* name = node.find<std::string>("activation");
  if (name == nullptr || name->empty()) return x;

  // FusedConv lists the parameters in one attribute, and FusedGemm has an attribute for each.
  const std::vector<double> listed = node.numbers("activation_params");
  if (*name == "Clip" && listed.size() == 2)
    return b.clamp(x, static_cast<float>(listed[0]), static_cast<float>(listed[1]));
  std::vector<double> alphas, betas;
  if (!listed.empty()) alphas = {listed[0]};
  if (listed.size() > 1) betas = {listed[1]};
  if (const auto* alpha = node.find<double>("activation_alpha")) alphas = {*alpha};
  if (const auto* beta = node.find<double>(*name == "Selu" ? "activation_gamma" : "activation_beta"))
    betas = {*beta};
  return activate(b, take_activation(*name, alphas, betas), x);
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
      {.op = "LogSoftmax",
       .since = 1,
       .code = lower_flattened_softmax<kLogSoftmax>,
       .attributes = "axis:int"},
      {.op = "LogSoftmax", .since = 13, .code = lower_softmax<kLogSoftmax>, .attributes = "axis:int"},
      {.op = "Mish", .since = 18, .code = lower_mish},
      {.op = "PRelu", .since = 7, .code = lower_prelu, .inputs = {2, 2}},
      {.op = "Relu", .since = 6, .code = lower_relu},
      {.op = "Selu", .since = 6, .code = lower_selu, .attributes = "alpha:float gamma:float"},
      {.op = "Shrink", .since = 9, .code = lower_shrink, .attributes = "bias:float lambd:float"},
      {.op = "Sigmoid", .since = 6, .code = lower_unary<Op::kSigmoid>},
      {.op = "Softmax", .since = 1, .code = lower_flattened_softmax<kSoftmax>, .attributes = "axis:int"},
      {.op = "Softmax", .since = 13, .code = lower_softmax<kSoftmax>, .attributes = "axis:int"},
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
