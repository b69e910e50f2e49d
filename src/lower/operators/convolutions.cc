// Convolutions.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

Shape taps_of(const Builder& b, const NodeContext& node, Value x, Value w) {
  if (b.rank(w) != spatial_rank(b.shape(x)) + 2)
    fail<ShapeError>("weights of shape ", b.shape(w), " do not fit data of shape ", b.shape(x));
  Shape taps = part_of(b.shape(w), 2);
  if (node.integers("kernel_shape", taps) != taps || product(taps) == 0)
    fail<ModelError>("kernel_shape does not match weights of shape ", b.shape(w));
  return taps;
}

// `x` is channels-last, and `w` is [taps..., channels / groups, filters].
Value emit_conv(Builder& b, Value x, Value w, Value bias, const ir::Window& window, int64_t groups) {
  const ir::Conv conv = {window, groups, {.bias = static_cast<bool>(bias)}};
  return b.emit(Op::kConv, bias ? Values{x, w, bias} : Values{x, w}, conv);
}

Value taps_first(Builder& b, Value w) { return b.transpose(w, joined(axis_range(2, b.rank(w)), {1, 0})); }

Values lower_conv(Builder& b, const NodeContext& node) {
  const Value quantised = convolve_codes(b, node);
  return {quantised ? quantised : convolve(b, node, node.input(0), node.input(1), node.optional(2))};
}

Values lower_fused_conv(Builder& b, const NodeContext& node) {
  const Value y = lower_conv(b, node)[0];
  return {fused_activation(b, node, node.has(3) ? b.add(y, node.input(3)) : y)};
}

// What a transposed convolution keeps of its full result.
ir::Region kept_region(const NodeContext& node, const Shape& x, const Shape& taps) {
  const int64_t rank = std::ssize(taps);
  const Shape strides = window_attribute(node, "strides", rank, 1),
              dilations = window_attribute(node, "dilations", rank, 1);
  const Shape pads = window_attribute(node, "pads", 2 * rank, 0),
              extra = window_attribute(node, "output_padding", rank, 0);
  const int64_t given = std::ssize(node.integers("output_shape", Shape()));
  const Shape asked = window_attribute(node, "output_shape", given == rank + 2 ? given : rank, 0);
  const std::string_view padding = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  ir::Region region;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t full = checked_size({x[i + 2], strides[i]}) - strides[i] + extra[i] +
                         checked_size({taps[i] - 1, dilations[i]}) + 1;
    int64_t before = padding == "NOTSET" ? pads[i] : 0,
            size = full - before - (padding == "NOTSET" ? pads[i + rank] : 0);
    if (given > 0 || padding.starts_with("SAME")) {
      size = given > 0 ? asked.end()[i - rank] : x[i + 2] * strides[i];
      const int64_t total = std::max<int64_t>(full - size, 0);
      before = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    if (size < 0) fail<ShapeError>("pads ", pads, " cut more than there is of the result");
    region.starts.push_back(before);
    region.sizes.push_back(size);
  }
  return region;
}

Values lower_conv_transpose(Builder& b, const NodeContext& node) {
  const Value x = node.input(0), w = node.input(1);
  const Shape taps = taps_of(b, node, x, w);
  const int64_t rank = std::ssize(taps), groups = node.count("group", 1), channels = b.shape(x)[1];
  if (b.shape(w)[0] != channels || channels % groups != 0)
    fail<ShapeError>("weights of shape ", b.shape(w), " do not fit ", channels, " channels in ", groups,
                     " groups");
  const Shape strides = window_attribute(node, "strides", rank, 1);
  const ir::Region kept = kept_region(node, b.shape(x), taps);
  const ir::Window window = {taps, strides, window_attribute(node, "dilations", rank, 1), kept.starts};
  return {channels_first(b, convolve_back(b, channels_last(b, x), taps_first(b, w), node.optional(2), window,
                                          groups, kept.sizes))};
}

Values lower_causal_conv(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1, -1});
  const int64_t channels = b.shape(x)[1], length = b.shape(x)[2], dilation = node.count("dilation", 1);
  const Value w = node.input(1, {channels, 1, -1});
  const int64_t history = checked_size({b.shape(w)[2] - 1, dilation});
  const Value all =
      node.has(3) ? b.concat({node.input(3, {-1, channels, history}), x}, 2) : b.pad(x, 2, history, 0);
  const ir::Window window = {{b.shape(w)[2]}, {1}, {dilation}, {0}, {0}, {length}};
  Value y = emit_conv(b, channels_last(b, all), b.transpose(w, {2, 1, 0}), node.optional(2), window,
                      std::max<int64_t>(channels, 1));
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = b.unary(Op::kSilu, y);
  return {channels_first(b, y), b.slice(all, 2, length, history)};
}

}  // namespace

Value convolve(Builder& b, const NodeContext& node, Value x, Value w, Value bias, Value fill) {
  ir::Window window = window_of(node, b.shape(x), taps_of(b, node, x, w));
  x = channels_last(b, x);
  if (fill && b.number(fill) != 0) {
    const auto take = [](Shape& margin) {
      return joined(joined({0}, std::exchange(margin, Shape(margin.size()))), {0});
    };
    x = b.pad(x, {take(window.before), take(window.after)}, fill);
  }
  return channels_first(b, emit_conv(b, x, taps_first(b, w), bias, window, node.count("group", 1)));
}

std::span<const Lowering> convolution_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CausalConvWithState",
       .since = 27,
       .code = lower_causal_conv,
       .inputs = {2, 4},
       .attributes = "activation:string dilation:int",
       .outputs = 2},
      {.op = "Conv",
       .since = 1,
       .code = lower_conv,
       .inputs = {2, 3},
       .attributes = "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"},
      {.op = "ConvTranspose",
       .since = 1,
       .code = lower_conv_transpose,
       .inputs = {2, 3},
       .attributes = "auto_pad:string dilations:ints group:int kernel_shape:ints output_padding:ints "
                     "output_shape:ints pads:ints strides:ints"},
      {.op = "FusedConv",
       .since = 1,
       .code = lower_fused_conv,
       .inputs = {2, 4},
       .attributes = "activation:string activation_params:floats auto_pad:string dilations:ints group:int "
                     "kernel_shape:ints pads:ints strides:ints",
       .domain = kMicrosoft},
  };
  return kTable;
}

}  // namespace hr::lower
