// Convolutions and matrix products. Each comes in three kinds: on floats, on quantised bytes, and "hybrid",
// where floats meet quantised weights and are quantised as they come.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/window.h"

namespace hr::tflite {
namespace {

// Every operator here has its weights as this input.
constexpr size_t kWeightsInput = 1;

// TFLite's kernels differ in the precision in which they multiply the scales of the data and the weights.
enum class ScaleProduct : uint8_t { kFloat, kDouble };

// A product's data, weights and bias, and the steps that come before and after the sums.
class ProductOperands {
 public:
  explicit ProductOperands(const OperatorContext& ctx, size_t data = 0, size_t bias = 2)
      : ctx_(ctx), data_(data), bias_(bias) {}

  bool are_bytes() const { return ctx_.tensor(data_).is_quantised_to_bytes(); }

  // One, or one for each filter.
  std::vector<float> weight_scales() const {
    const std::optional<Quantisation>& quantisation = ctx_.tensor(kWeightsInput).spec.quantisation;
    return quantisation ? quantisation->scales : std::vector<float>{1};
  }

  // In a hybrid product, each image is rounded as TFLite's quantisation of it would.
  Value float_images(bool is_asymmetric) const {
    if (!is_hybrid(ctx_, data_, kWeightsInput)) return ctx_.real(data_);
    return DynamicallyQuantised(ctx_.input(data_), {1, 2, 3}, is_asymmetric).dequantised();
  }

  // No value if there is none.
  Value float_bias(DType dtype) const {
    if (!ctx_.has(bias_)) return {};
    if (is_float(ctx_.tensor(bias_).spec.dtype) || !ctx_.is_quantised(data_))
      return flatten(cast(ctx_.real(bias_), dtype));
    // An integer bias is in the units of the sums.
    const Value integers = flatten(cast(ctx_.stored(bias_), dtype));
    return integers * constant(ctx_.input(data_), Tensor::of(weight_scales())) *
           QuantisedType(ctx_.tensor(data_)).scale;
  }

  Value finish_floats(const Value& y, Activation activation) const {
    const Value bias = float_bias(y.dtype());
    return activate(is_given(bias) ? y + bias : y, activation);
  }

  Value finish_integers(const Value& sums, Activation activation, Rounding rounding,
                        ScaleProduct precision) const {
    const QuantisedType from(ctx_.tensor(data_));
    const QuantisedType to = QuantisedType(ctx_.result()).within(activation);
    std::vector<double> factors;
    for (const float scale : weight_scales()) {
      const double sum_scale =
          precision == ScaleProduct::kFloat ? from.scale * scale : double{from.scale} * scale;
      factors.push_back(sum_scale / to.scale);
    }
    const Value bias = ctx_.has(bias_) ? flatten(cast(ctx_.stored(bias_), DType::kInt32)) : Value();
    return requantise(sums, factors, to, rounding, bias);
  }

  Value finish_integer_convolution(const Value& sums, Activation activation) const {
    const bool is_unsigned = ctx_.tensor(data_).spec.dtype == DType::kUInt8;
    return finish_integers(sums, activation, Rounding::kTwice,
                           is_unsigned ? ScaleProduct::kFloat : ScaleProduct::kDouble);
  }

 private:
  const OperatorContext& ctx_;
  size_t data_;
  size_t bias_;
};

struct Convolution {
  Shape strides, dilations;
  Activation activation;
  // The transpose from the file's layout of the weights to ONNX's.
  Axes weight_order;
  int64_t groups = 1;
  // If it is hybrid.
  bool quantises_asymmetrically = true;

  int64_t rank() const { return std::ssize(weight_order); }
};

bool are_all_ones(const Shape& values) { return std::ranges::count(values, 1) == std::ssize(values); }

Attributes conv_attributes(const OperatorContext& ctx, const Convolution& conv) {
  Attributes attributes = {{"strides", conv.strides}, {"dilations", conv.dilations}, {"group", conv.groups}};
  if (!has_same_padding(ctx)) return attributes;
  if (are_all_ones(conv.dilations) || !are_all_ones(conv.strides)) {
    attributes["auto_pad"] = "SAME_UPPER";
    return attributes;
  }
  // ONNX Runtime cannot dilate with auto_pad. Without strides the padding does not depend on the image, so it
  // can be written out.
  const size_t count = conv.strides.size();
  Shape pads(2 * count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t total =
        (ctx.declared_size(kWeightsInput, conv.weight_order[i + 2]) - 1) * conv.dilations[i];
    pads[i] = total / 2;
    pads[count + i] = total - total / 2;
  }
  attributes["pads"] = pads;
  return attributes;
}

Value convolve_integers(const OperatorContext& ctx, const Convolution& conv, const Value& x,
                        const Argument& zero_point) {
  const Value w = transpose(ctx.stored(kWeightsInput), conv.weight_order);
  const Arguments inputs = {channels_first(x, conv.rank()), w, zero_point,
                            zero_point_of_weights(ctx.tensor(kWeightsInput))};
  return channels_last(op("ConvInteger", inputs, conv_attributes(ctx, conv)), conv.rank());
}

Value convolve_hybrid(const OperatorContext& ctx, const Convolution& conv) {
  const ProductOperands operands(ctx);
  const DynamicallyQuantised x(ctx.input(0), axis_range(1, conv.rank()), conv.quantises_asymmetrically);
  const Argument zero_point = is_given(x.zero_point)
                                  ? Argument(flatten(cast(x.zero_point + kInt8Offset, DType::kUInt8)))
                                  : Argument(Tensor::scalar<uint8_t>(kInt8Offset));
  const Value sums = cast(convolve_integers(ctx, conv, x.bytes(), zero_point), DType::kFloat32);
  const Value y = sums * constant(sums, Tensor::of(operands.weight_scales())) * x.scale;
  return operands.finish_floats(y, conv.activation);
}

Values convolve(const OperatorContext& ctx, const Convolution& conv) {
  const ProductOperands operands(ctx);
  if (operands.are_bytes()) {
    const Value sums =
        convolve_integers(ctx, conv, ctx.input(0), QuantisedType(ctx.tensor(0)).zero_point_tensor());
    return {operands.finish_integer_convolution(sums, conv.activation)};
  }
  const bool has_int8_weights = ctx.tensor(kWeightsInput).spec.dtype == DType::kInt8;
  if (is_hybrid(ctx, 0, kWeightsInput) && conv.groups == 1 && has_int8_weights)
    return {convolve_hybrid(ctx, conv)};

  const Value x = channels_first(operands.float_images(conv.quantises_asymmetrically), conv.rank());
  const Value w = transpose(cast(ctx.real(kWeightsInput), x.dtype()), conv.weight_order);
  const Value y = op("Conv", {x, w, operands.float_bias(x.dtype())}, conv_attributes(ctx, conv));
  return {activate(channels_last(y, conv.rank()), conv.activation)};
}

// The weights are [filters, height, width, channels / groups].
Values conv_2d(const OperatorContext& ctx) {
  int64_t groups = 1;
  if (ctx.declared_rank(0) == 4)
    groups = ctx.declared_size(0, 3) / std::max<int64_t>(ctx.declared_size(kWeightsInput, 3), 1);
  return convolve(ctx, {.strides = height_and_width(ctx, Conv2DOptions::kStrideW),
                        .dilations = height_and_width(ctx, Conv2DOptions::kDilationWFactor, 1),
                        .activation = activation_in(ctx, Conv2DOptions::kActivation),
                        .weight_order = {0, 3, 1, 2},
                        .groups = std::max<int64_t>(groups, 1),
                        .quantises_asymmetrically = ctx.tensor(kWeightsInput).is_quantised_per_channel()});
}

// The option for the depth multiplier is often wrong, so the declared shape comes first.
int64_t depthwise_channels(const OperatorContext& ctx) {
  if (ctx.declared_rank(0) == 4) {
    const int64_t channels = ctx.declared_size(0, 3);
    if (channels > 1 || ctx.tensor(0).spec.shape->back().size) return channels;
  }
  const int64_t multiplier = std::max<int64_t>(ctx.integer(DepthwiseConv2DOptions::kDepthMultiplier), 1);
  return ctx.declared_size(kWeightsInput, 3) / multiplier;
}

// The weights are [1, height, width, filters].
Values depthwise_conv_2d(const OperatorContext& ctx) {
  using Options = DepthwiseConv2DOptions;
  return convolve(ctx, {.strides = height_and_width(ctx, Options::kStrideW),
                        .dilations = height_and_width(ctx, Options::kDilationWFactor, 1),
                        .activation = activation_in(ctx, Options::kActivation),
                        .weight_order = {3, 0, 1, 2},
                        .groups = depthwise_channels(ctx)});
}

// The weights are [depth, height, width, channels, filters].
Convolution convolution_3d(const OperatorContext& ctx) {
  using Options = Conv3DOptions;
  return {.strides = {ctx.integer(Options::kStrideD), ctx.integer(Options::kStrideH),
                      ctx.integer(Options::kStrideW)},
          .dilations = {ctx.integer(Options::kDilationDFactor, 1), ctx.integer(Options::kDilationHFactor, 1),
                        ctx.integer(Options::kDilationWFactor, 1)},
          .activation = activation_in(ctx, Options::kActivation),
          .weight_order = {4, 3, 0, 1, 2}};
}

Values conv_3d(const OperatorContext& ctx) { return convolve(ctx, convolution_3d(ctx)); }

struct TransposeConvInput {
  enum : uint8_t { kOutputShape, kWeights, kData, kBias };
};

// The full result is cut to the output's shape, by the padding that a convolution of that shape would have.
Value convolve_transposed(const OperatorContext& ctx, const Convolution& conv, const Value& x,
                          const Value& weights) {
  const Value output_shape = ctx.as_int64(TransposeConvInput::kOutputShape);
  return convolve_backwards(x, transpose(weights, conv.weight_order),
                            {conv.strides, conv.dilations, output_shape, has_same_padding(ctx)});
}

Values transpose_conv(const OperatorContext& ctx) {
  using In = TransposeConvInput;
  const ProductOperands operands(ctx, In::kData, In::kBias);
  const Convolution conv = {.strides = height_and_width(ctx, TransposeConvOptions::kStrideW),
                            .dilations = {1, 1},
                            .activation = activation_in(ctx, TransposeConvOptions::kActivation),
                            .weight_order = {3, 0, 1, 2}};
  if (!operands.are_bytes()) {
    const Value x = operands.float_images(/*is_asymmetric=*/true);
    const Value y = convolve_transposed(ctx, conv, x, cast(ctx.real(In::kWeights), x.dtype()));
    return {operands.finish_floats(y, conv.activation)};
  }
  // ONNX has no such operator for integers, but floats hold these sums.
  const Value x = QuantisedType(ctx.tensor(In::kData)).centred(ctx.input(In::kData), DType::kFloat32);
  const Value zero_point =
      constant(x, convert(zero_point_of_weights(ctx.tensor(In::kWeights)), DType::kFloat32));
  const Value w = cast(ctx.stored(In::kWeights), DType::kFloat32) - zero_point;
  const Value sums = cast(op("Round", {convolve_transposed(ctx, conv, x, w)}), DType::kInt32);
  return {operands.finish_integer_convolution(sums, conv.activation)};
}

Values transpose_conv_3d(const OperatorContext& ctx) {
  using In = TransposeConvInput;
  const Convolution conv = convolution_3d(ctx);
  const Value y = convolve_transposed(ctx, conv, ctx.input(In::kData), ctx.input(In::kWeights));
  return {ProductOperands(ctx, In::kData, In::kBias).finish_floats(y, conv.activation)};
}

constexpr int64_t kQuantSpecBlock = 32;

// Each block of inputs is rounded to 4 bits, with a power of two as its scale.
Value rounded_in_blocks(const Value& x, double dilation) {
  const Value blocks = op("Reshape", {x, Shape{-1, kQuantSpecBlock}});
  const Value least_scale = at_least(reduce("Max", op("Abs", {blocks}), {1}) / (7 + dilation), 0x1p-126);
  const Value logarithm = op("Log", {cast(least_scale, DType::kFloat64)}) / std::numbers::ln2;
  // The margin keeps the logarithm's error from doubling a scale that is a power of two already.
  const Value exponent = op("Ceil", {logarithm - 1e-9});
  const Value scale = cast(op("Pow", {exponent.constant_like(2), exponent}), x.dtype());
  return reshape(clamp(op("Round", {blocks / scale}), -8, 7) * scale, shape_of(x));
}

// NaN if there is no such number.
double number_in(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return NAN;
  if (const auto* integer = std::get_if<int64_t>(&found->second)) return static_cast<double>(*integer);
  const auto* number = std::get_if<double>(&found->second);
  return number != nullptr ? *number : NAN;
}

// A quant_spec is a FlexBuffers map that names a scheme of quantisation. LiteRT has one: inputs of 4 bits,
// and weights of 2 bits that lie halfway between the integers.
Value project_by_quant_spec(const OperatorContext& ctx, const Value& x, Attributes spec) {
  const auto* name = std::get_if<std::string>(&spec["spec"]);
  if (name == nullptr || *name != "cint2_fp32_int4_e8m0_drq")
    throw Unsupported(join("with quant_spec ", quote(name != nullptr ? *name : "")));
  const double dilation = number_in(spec, "act_dilation");
  if (!std::isfinite(dilation) || dilation < 0)
    fail<ModelError>("its quant_spec needs an act_dilation of 0 or more; convert the model again");
  if (!is_hybrid(ctx, 0, kWeightsInput) || ctx.declared_size(kWeightsInput, 1) % kQuantSpecBlock != 0) {
    fail<ModelError>(
        "its quant_spec needs float inputs in blocks of 32 and quantised weights; convert the model again");
  }
  const Value integers = transpose(cast(ctx.stored(kWeightsInput), DType::kFloat32), {1, 0});
  const Value weights = (integers + 0.5) * constant(x, Tensor::of(ProductOperands(ctx).weight_scales()));
  return op("MatMul", {rounded_in_blocks(cast(x, DType::kFloat32), dilation), weights});
}

Values fully_connected(const OperatorContext& ctx) {
  using Options = FullyConnectedOptions;
  if (ctx.choice(Options::kWeightsFormat) != 0) throw Unsupported("with shuffled weights");
  const ProductOperands operands(ctx);
  const Activation activation = activation_in(ctx, Options::kActivation);
  const auto as_rows = [&](const Value& x) {
    if (ctx.flag(Options::kKeepNumDims)) return x;
    return op("Reshape", {x, Shape{-1, ctx.declared_size(kWeightsInput, 1)}});
  };
  if (const std::string_view spec = ctx.options.bytes(Options::kQuantSpec); !spec.empty()) {
    const Value y = project_by_quant_spec(ctx, as_rows(ctx.real(0)), custom_attributes(spec));
    return {operands.finish_floats(y, activation)};
  }
  if (operands.are_bytes()) {
    const Value sums =
        project_quantised(ctx, as_rows(ctx.input(0)), QuantisedType(ctx.tensor(0)), kWeightsInput);
    return {operands.finish_integers(sums, activation, Rounding::kOnce, ScaleProduct::kDouble)};
  }
  const Value y = project(ctx, as_rows(ctx.real(0)), kWeightsInput, ctx.flag(Options::kAsymmetricInputs));
  return {operands.finish_floats(y, activation)};
}

// `x` is a form of that input. Its matrices are transposed if the options ask for it.
Value oriented_factor(const OperatorContext& ctx, size_t input, const Value& x) {
  if (!ctx.flag(input == 0 ? BatchMatMulOptions::kAdjX : BatchMatMulOptions::kAdjY)) return x;
  ctx.declared_size(input, -2);  // Refuses a rank below 2.
  const int64_t rank = ctx.declared_rank(input);
  return transpose(x, moving_axes(rank, rank - 1, 1, rank - 2));
}

Values batch_matmul(const OperatorContext& ctx) {
  if (ctx.tensor(0).spec.dtype != DType::kInt8) {
    Value x = oriented_factor(ctx, 0, ctx.real(0));
    const Value w = oriented_factor(ctx, 1, cast(ctx.real(1), x.dtype()));
    if (is_hybrid(ctx, 0, 1))
      x = DynamicallyQuantised(x, {-1}, ctx.flag(BatchMatMulOptions::kAsymmetricInputs)).dequantised();
    return {op("MatMul", {x, w})};
  }
  const auto stored_zero_point = [&](size_t input) {
    return ctx.is_quantised(input) ? zero_point_of_weights(ctx.tensor(input)) : Tensor::scalar<int8_t>(0);
  };
  const Value x = oriented_factor(ctx, 0, ctx.input(0));
  const Value w = oriented_factor(ctx, 1, ctx.stored(1));
  const Value sums =
      op("MatMulInteger", {x, w, as_held(constant(x, stored_zero_point(0))), stored_zero_point(1)});
  if (!ctx.result().is_quantised()) return {sums};
  return {
      ProductOperands(ctx).finish_integers(sums, Activation::kNone, Rounding::kTwice, ScaleProduct::kFloat)};
}

}  // namespace

std::span<const Rule> product_rules() {
  static constexpr Rule kRules[] = {
      {"BATCH_MATMUL", batch_matmul, BatchMatMulOptions::kTag},
      {"CONV_2D", conv_2d, Conv2DOptions::kTag},
      {"CONV_3D", conv_3d, Conv3DOptions::kTag},
      {"CONV_3D_TRANSPOSE", transpose_conv_3d, Conv3DOptions::kTag},
      {"DEPTHWISE_CONV_2D", depthwise_conv_2d, DepthwiseConv2DOptions::kTag},
      {"FULLY_CONNECTED", fully_connected, FullyConnectedOptions::kTag},
      {"TRANSPOSE_CONV", transpose_conv, TransposeConvOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
