// Convolutions and matrix products.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/window.h"

namespace hr::tflite {
namespace {

// The places of a product's operands.
struct Factors {
  size_t x = 0, weights = 1, bias = 2;

  bool are_bytes(const Call& call) const {
    return call.tensor(x).is_quantised() && size_of(call.tensor(x).spec.dtype) == 1;
  }

  Value real_bias(const Call& call, DType dtype) const {
    if (!call.has(bias)) return {};
    if (is_float(call.tensor(bias).spec.dtype) || !call.tensor(x).is_quantised())
      return flat(cast(call.real(bias), dtype));
    return flat(cast(call.stored(bias), dtype)) * constant(call[x], Tensor::of(scales(call))) *
           Grid(call.tensor(x)).scale;
  }

  const std::vector<float>& scales(const Call& call) const {
    static const std::vector<float> kPlain = {1};
    const std::optional<Quantisation>& grid = call.tensor(weights).spec.quantisation;
    return grid ? grid->scales : kPlain;
  }

  Value finish_real(const Call& call, const Value& y, Activation activation) const {
    const Value added = real_bias(call, y.dtype());
    return activate(is_given(added) ? y + added : y, activation);
  }

  // With `multiplies_floats`, the product of the two scales is first rounded to float32.
  Value finish_sums(const Call& call, const Value& sums, Activation activation, Rounding rounding,
                    bool multiplies_floats) const {
    const Grid from(call.tensor(x)), to = Grid(call.result()).within(activation);
    std::vector<double> factors;
    for (const float scale : scales(call))
      factors.push_back((multiplies_floats ? from.scale * scale : double{from.scale} * scale) / to.scale);
    return requantise(sums, factors, to, rounding,
                      call.has(bias) ? flat(cast(call.stored(bias), DType::kInt32)) : Value());
  }

  Value finish_convolution(const Call& call, const Value& sums, Activation activation) const {
    return finish_sums(call, sums, activation, Rounding::kTwice, call.tensor(x).spec.dtype == DType::kUInt8);
  }

  // Against int8 weights, TFLite quantises each image as it comes.
  Value real_images(const Call& call, bool is_asymmetric) const {
    return is_hybrid(call, x, weights) ? DynamicCodes(call[x], {1, 2, 3}, is_asymmetric).real()
                                       : call.real(x);
  }
};

struct Convolution {
  Shape strides, dilations;
  Activation activation;
  /// From the file's layout of the weights to ONNX's.
  Axes order;
  int64_t groups = 1;
  bool quantises_asymmetrically = true;
};

// Where the padding does not depend on the image, it is written out: ONNX Runtime cannot dilate otherwise.
Attributes attributes_of(const Call& call, const Convolution& conv) {
  Attributes attributes = {{"strides", conv.strides}, {"dilations", conv.dilations}, {"group", conv.groups}};
  const size_t count = conv.strides.size();
  if (!keeps_size(call)) return attributes;
  const auto are_ones = [](const Shape& steps) { return std::ranges::count(steps, 1) == std::ssize(steps); };
  if (are_ones(conv.dilations) || !are_ones(conv.strides))
    return attributes["auto_pad"] = "SAME_UPPER", attributes;
  Shape pads(2 * count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t total = (call.size(1, conv.order[i + 2]) - 1) * conv.dilations[i];
    pads[i] = total / 2, pads[count + i] = total - total / 2;
  }
  return attributes["pads"] = pads, attributes;
}

Values convolve(const Call& call, const Convolution& conv) {
  const Factors factors;
  const int64_t rank = std::ssize(conv.order);
  const auto integer_sums = [&](const Value& x, const Argument& zero) {
    const Value w = transpose(call.stored(1), conv.order);
    return channels_last(
        op("ConvInteger", {channels_first(x, rank), w, zero, zero_of_weights(call.tensor(1))},
           attributes_of(call, conv)),
        rank);
  };
  if (factors.are_bytes(call))
    return {factors.finish_convolution(call, integer_sums(call[0], Grid(call.tensor(0)).zero_code()),
                                       conv.activation)};
  if (is_hybrid(call, 0, 1) && conv.groups == 1 && call.tensor(1).spec.dtype == DType::kInt8) {
    const DynamicCodes codes(call[0], axis_range(1, rank), conv.quantises_asymmetrically);
    const Value sums = is_given(codes.zero)
                           ? integer_sums(codes.bytes(), flat(cast(codes.zero + 128, DType::kUInt8)))
                           : integer_sums(codes.bytes(), Tensor::scalar<uint8_t>(128));
    const Value scaled =
        cast(sums, DType::kFloat32) * constant(sums, Tensor::of(factors.scales(call))) * codes.scale;
    return {factors.finish_real(call, scaled, conv.activation)};
  }
  const Value x = factors.real_images(call, conv.quantises_asymmetrically);
  const Value y = op("Conv",
                     {channels_first(x, rank), transpose(cast(call.real(1), x.dtype()), conv.order),
                      factors.real_bias(call, x.dtype())},
                     attributes_of(call, conv));
  return {activate(channels_last(y, rank), conv.activation)};
}

Values conv_2d(const Call& call) {
  const int64_t groups = call.rank(0) == 4 ? call.size(0, 3) / std::max<int64_t>(call.size(1, 3), 1) : 1;
  return convolve(call, {height_and_width(call, 1),
                         height_and_width(call, 4, 1),
                         activation_in(call, 3),
                         {0, 3, 1, 2},
                         std::max<int64_t>(groups, 1),
                         Factors().scales(call).size() > 1});
}

// The option for the depth multiplier is often wrong, so the shapes come first.
Values depthwise_conv_2d(const Call& call) {
  const bool knows_channels =
      call.rank(0) == 4 && (call.size(0, 3) > 1 || call.tensor(0).spec.shape->back().size);
  return convolve(
      call, {height_and_width(call, 1),
             height_and_width(call, 5, 1),
             activation_in(call, 4),
             {3, 0, 1, 2},
             knows_channels ? call.size(0, 3) : call.size(1, 3) / std::max<int64_t>(call.integer(3), 1)});
}

Convolution volume_options(const Call& call) {
  return {{call.integer(1), call.integer(3), call.integer(2)},
          {call.integer(5, 1), call.integer(7, 1), call.integer(6, 1)},
          activation_in(call, 4),
          {4, 3, 0, 1, 2}};
}

// The result is cut to the shape at input 0, by the padding that a convolution of that shape would have.
Value convolve_transposed(const Call& call, const Convolution& conv, const Value& x, const Value& weights) {
  const int64_t rank = std::ssize(conv.order);
  const Value w = transpose(weights, conv.order);
  const Value full = op("ConvTranspose", {channels_first(x, rank), w},
                        {{"strides", conv.strides}, {"dilations", conv.dilations}});
  const Value wanted = part(call.integers(0), 1, -1), strides = constant(x, Tensor::of(conv.strides));
  const Value reach = (sizes(w, 2) - 1) * constant(x, Tensor::of(conv.dilations)) + 1;
  const Value cut =
      keeps_size(call) ? at_least((wanted - 1) / strides * strides + reach - wanted, 0) / 2 : wanted * 0;
  return channels_last(
      op("Pad", {full, concat({-cut, wanted - sizes(full, 2) + cut}), Value(), axis_range(2, rank)}), rank);
}

Values transpose_conv(const Call& call) {
  const Factors factors = {2, 1, 3};
  const Convolution conv = {height_and_width(call, 1), {1, 1}, activation_in(call, 3), {3, 0, 1, 2}};
  if (!factors.are_bytes(call)) {
    const Value x = factors.real_images(call, true);
    return {factors.finish_real(call, convolve_transposed(call, conv, x, cast(call.real(1), x.dtype())),
                                conv.activation)};
  }
  // ONNX has no such operator for integers, but floats hold these sums.
  const Value zero = constant(call[2], convert(zero_of_weights(call.tensor(1)), DType::kFloat32));
  const Value sums = convolve_transposed(call, conv, Grid(call.tensor(2)).centred(call[2], DType::kFloat32),
                                         cast(call.stored(1), DType::kFloat32) - zero);
  return {factors.finish_convolution(call, cast(op("Round", {sums}), DType::kInt32), conv.activation)};
}

Values transpose_conv_3d(const Call& call) {
  const Convolution conv = volume_options(call);
  return {
      Factors{2, 1, 3}.finish_real(call, convolve_transposed(call, conv, call[2], call[1]), conv.activation)};
}

// Each block of 32 inputs is rounded to 4 bits, with a power of two as its scale.
Value rounded_in_blocks(const Value& x, double dilation) {
  constexpr int64_t kBlock = 32;
  const Value blocks = op("Reshape", {x, Shape{-1, kBlock}});
  const Value least = at_least(reduce("Max", op("Abs", {blocks}), {1}) / (7 + dilation), 0x1p-126);
  // The margin keeps the logarithm's error from doubling a scale that is a power of two already.
  const Value exponent = op("Ceil", {op("Log", {cast(least, DType::kFloat64)}) / std::numbers::ln2 - 1e-9});
  const Value scale = cast(op("Pow", {exponent.constant_like(2), exponent}), x.dtype());
  return reshape(clamp(op("Round", {blocks / scale}), -8, 7) * scale, sizes(x));
}

// A quant_spec is a FlexBuffers map that names a scheme of quantisation. LiteRT has one: inputs of 4 bits,
// and weights of 2 bits whose codes lie halfway between the integers.
Value project_by_spec(const Call& call, const Value& x, Attributes spec) {
  const auto* name = std::get_if<std::string>(&spec["spec"]);
  if (name == nullptr || *name != "cint2_fp32_int4_e8m0_drq")
    throw Unsupported(join("with quant_spec ", quote(name != nullptr ? *name : "")));
  double dilation = NAN;
  if (spec.contains("act_dilation")) {
    if (const auto* number = std::get_if<double>(&spec["act_dilation"])) dilation = *number;
    if (const auto* whole = std::get_if<int64_t>(&spec["act_dilation"]))
      dilation = static_cast<double>(*whole);
  }
  if (!std::isfinite(dilation) || dilation < 0)
    fail<ModelError>("its quant_spec needs an act_dilation of 0 or more; convert the model again");
  if (!is_hybrid(call, 0, 1) || call.size(1, 1) % 32 != 0)
    fail<ModelError>(
        "its quant_spec needs float inputs in blocks of 32 and quantised weights; convert the model again");
  const Value codes = transpose(cast(call.stored(1), DType::kFloat32), {1, 0});
  const Value weights = (codes + 0.5) * constant(x, Tensor::of(Factors().scales(call)));
  return op("MatMul", {rounded_in_blocks(cast(x, DType::kFloat32), dilation), weights});
}

Values fully_connected(const Call& call) {
  if (call.choice(1) != 0) throw Unsupported("with shuffled weights");
  const Factors factors;
  const auto as_rows = [&](const Value& x) {
    return call.flag(2) ? x : op("Reshape", {x, Shape{-1, call.size(1, 1)}});
  };
  if (const std::string_view spec = call.options.bytes(5); !spec.empty()) {
    const Value y = project_by_spec(call, as_rows(call.real(0)), custom_attributes(spec));
    return {factors.finish_real(call, y, activation_in(call, 0))};
  }
  if (!factors.are_bytes(call))
    return {factors.finish_real(call, project(call, as_rows(call.real(0)), 1, call.flag(3)),
                                activation_in(call, 0))};
  return {factors.finish_sums(call, project_codes(call, as_rows(call[0]), Grid(call.tensor(0)), 1),
                              activation_in(call, 0), Rounding::kOnce, false)};
}

Values batch_matmul(const Call& call) {
  const auto oriented = [&](const Value& x, size_t input) {
    if (!call.flag(static_cast<int>(input))) return x;
    call.size(input, -2);
    Axes order = axis_range(0, call.rank(input));
    std::swap(order.end()[-1], order.end()[-2]);
    return transpose(x, order);
  };
  if (call.tensor(0).spec.dtype != DType::kInt8) {
    const Value x = oriented(call.real(0), 0);
    return {op("MatMul", {is_hybrid(call, 0, 1) ? DynamicCodes(x, {-1}, call.flag(2)).real() : x,
                          oriented(cast(call.real(1), x.dtype()), 1)})};
  }
  const auto zero = [&](size_t input) {
    return call.tensor(input).is_quantised() ? zero_of_weights(call.tensor(input))
                                             : Tensor::scalar<int8_t>(0);
  };
  const Value sums = op("MatMulInteger", {oriented(call[0], 0), oriented(call.stored(1), 1),
                                          as_held(constant(call[0], zero(0))), zero(1)});
  if (!call.result().is_quantised()) return {sums};
  return {Factors().finish_sums(call, sums, Activation::kNone, Rounding::kTwice, true)};
}

}  // namespace

std::span<const Rule> product_rules() {
  static constexpr Rule kRules[] = {
      {"BATCH_MATMUL", batch_matmul, 101},
      {"CONV_2D", conv_2d, 1},
      {"CONV_3D", [](const Call& call) { return convolve(call, volume_options(call)); }, 106},
      {"CONV_3D_TRANSPOSE", transpose_conv_3d, 106},
      {"DEPTHWISE_CONV_2D", depthwise_conv_2d, 2},
      {"FULLY_CONNECTED", fully_connected, 8},
      {"TRANSPOSE_CONV", transpose_conv, 49},
  };
  return kRules;
}

}  // namespace hr::tflite
