// Convolutions.
#include <algorithm>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"

namespace hr::lower {
namespace {

Values lower_conv(Builder& b, const NodeContext& node) {
  return {convolve(b, node, node.input(0), node.input(1), node.optional(2))};
}

Values lower_fused_conv(Builder& b, const NodeContext& node) {
  Value y = lower_conv(b, node)[0];
  if (node.has(3)) y = b.add(y, node.input(3));
  return {fused_activation(b, node, y)};
}

// The window of the convolution that a ConvTranspose is the transpose of. Its `before` is what is cut from
// the front of the full result, and its `output` is the size of what is kept.
ir::Window transposed_window(const NodeContext& node, const Shape& x, const Shape& taps) {
  const int64_t rank = std::ssize(taps);
  ir::Window window = {.taps = taps,
                       .strides = window_attribute(node, "strides", rank, 1),
                       .dilations = window_attribute(node, "dilations", rank, 1)};
  const Shape pads = window_attribute(node, "pads", 2 * rank, 0);
  const Shape output_padding = window_attribute(node, "output_padding", rank, 0);
  // Some exporters start output_shape with the batch and the channels.
  const int64_t given = std::ssize(node.integers("output_shape", Shape()));
  const int64_t leading = given == rank + 2 ? 2 : 0;
  const Shape output_shape = window_attribute(node, "output_shape", leading + rank, 0);
  const std::string_view auto_pad = auto_pad_of(node);

  for (int64_t i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    const int64_t upsampled = checked_size({x[i + 2], stride});
    const int64_t extent = checked_size({taps[i] - 1, window.dilations[i]}) + 1;
    const int64_t full = upsampled - stride + extent + output_padding[i];
    int64_t before = 0;
    int64_t size = full;
    if (given > 0 || auto_pad.starts_with("SAME")) {
      size = given > 0 ? output_shape[leading + i] : upsampled;
      const int64_t cut = std::max<int64_t>(full - size, 0);
      before = auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    } else if (auto_pad == "NOTSET") {
      before = pads[i];
      size = full - pads[i] - pads[i + rank];
    }
    if (size < 0) fail<ShapeError>("pads ", pads, " cut more than there is of the result");
    window.before.push_back(before);
    window.output.push_back(size);
  }
  return window;
}

Values lower_conv_transpose(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  const Shape taps = taps_of(b, node, x, w);
  const int64_t groups = node.count("group", 1);
  const int64_t channels = b.shape(x)[1];
  if (b.shape(w)[0] != channels || channels % groups != 0) {
    fail<ShapeError>("weights of shape ", b.shape(w), " do not fit ", channels, " channels in ", groups,
                     " groups");
  }
  const ir::Window window = transposed_window(node, b.shape(x), taps);
  const Value y = convolve_back(b, channels_last(b, x), taps_first(b, w), node.optional(2), window, groups,
                                window.output);
  return {channels_first(b, y)};
}

// A depthwise convolution over time. Its state is the last steps of the input, which the next call needs.
Values lower_causal_conv(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1, -1});
  const int64_t channels = b.shape(x)[1];
  const int64_t length = b.shape(x)[2];
  const int64_t dilation = node.count("dilation", 1);
  const Value w = node.input(1, {channels, 1, -1});
  const int64_t taps = b.shape(w)[2];
  const int64_t history = checked_size({taps - 1, dilation});
  const Value extended =
      node.has(3) ? b.concat({node.input(3, {-1, channels, history}), x}, 2) : b.pad(x, 2, history, 0);

  const ir::Window window = {.taps = {taps},
                             .strides = {1},
                             .dilations = {dilation},
                             .before = {0},
                             .after = {0},
                             .output = {length}};
  const int64_t groups = std::max<int64_t>(channels, 1);
  Value y = emit_conv(b, channels_last(b, extended), taps_first(b, w), node.optional(2), window, groups);
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = b.unary(Op::kSilu, y);
  return {channels_first(b, y), b.slice(extended, 2, length, history)};
}

}  // namespace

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
