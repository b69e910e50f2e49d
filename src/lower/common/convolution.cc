#include "lower/common/convolution.h"

#include <algorithm>
#include <string_view>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"

namespace hr::lower {
namespace {

Shape checked_list(std::string_view name, Shape values, int64_t count, int64_t least) {
  // The limit keeps the arithmetic on windows far from overflow.
  const auto is_valid = [&](int64_t value) { return value >= least && value <= int64_t{1} << 30; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, is_valid)) {
    fail<ShapeError>(name, " is ", values, ", but needs ", count_of(count, "value"), " from ", least,
                     " to 2^30");
  }
  return values;
}

// The number of pixels from a window's first tap to its last.
int64_t window_extent(const ir::Window& window, int64_t axis) {
  return (window.taps[axis] - 1) * window.dilations[axis] + 1;
}

void set_padding(const NodeContext& node, const Shape& x, ir::Window& window) {
  const int64_t rank = std::ssize(window.taps);
  const Shape pads = window_attribute(node, "pads", 2 * rank, 0);
  const std::string_view auto_pad = auto_pad_of(node);
  window.before = auto_pad == "NOTSET" ? part_of(pads, 0, rank) : Shape(rank);
  window.after = auto_pad == "NOTSET" ? part_of(pads, rank) : Shape(rank);
  if (!auto_pad.starts_with("SAME")) return;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = x[axis + 2];
    const int64_t stride = window.strides[axis];
    const int64_t needed = (ceil_div(size, stride) - 1) * stride + window_extent(window, axis);
    const int64_t total = std::max<int64_t>(needed - size, 0);
    window.before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.after[axis] = total - window.before[axis];
  }
}

int64_t count_windows(const NodeContext& node, const Shape& x, const ir::Window& window, int64_t axis) {
  const bool rounds_up = node.flag("ceil_mode");
  const int64_t size = x[axis + 2];
  const int64_t stride = window.strides[axis];
  const int64_t extent = window_extent(window, axis);
  const int64_t padded = window.before[axis] + size + window.after[axis];
  const int64_t slack = padded - extent + (rounds_up ? stride - 1 : 0);
  if (slack < 0 && size > 0)
    fail<ShapeError>("a window of ", extent, " does not fit axis ", axis + 2, " of shape ", x);
  int64_t count = slack < 0 ? 0 : slack / stride + 1;
  // Rounding up must not start a window beyond the data.
  if (rounds_up && count > 0 && (count - 1) * stride >= size + window.before[axis]) --count;

  // PyTorch and ONNX Runtime never count the part of a rounded-up window that overhangs the padding. The
  // standard's one case of this, which is dilated, does. So there we cannot know which answer is meant.
  const bool overhangs = (count - 1) * stride + extent > padded;
  if (overhangs && window.dilations[axis] > 1 && node.flag("count_include_pad")) {
    fail<ModelError>(
        "runtimes disagree on dilations with ceil_mode and count_include_pad; pad the input explicitly");
  }
  return count;
}

}  // namespace

Value taps_first(Builder& b, Value w) { return b.transpose(w, joined(axis_range(2, b.rank(w)), {1, 0})); }

int64_t spatial_rank(const Shape& shape) {
  if (shape.size() < 3)
    fail<ShapeError>("it needs [batch, channels, spatial axes...], but got shape ", shape);
  return std::ssize(shape) - 2;
}

Shape taps_of(const Builder& b, const NodeContext& node, Value x, Value w) {
  if (b.rank(w) != spatial_rank(b.shape(x)) + 2)
    fail<ShapeError>("weights of shape ", b.shape(w), " do not fit data of shape ", b.shape(x));
  Shape taps = part_of(b.shape(w), 2);
  if (node.integers("kernel_shape", taps) != taps || product(taps) == 0)
    fail<ModelError>("kernel_shape does not match weights of shape ", b.shape(w));
  return taps;
}

Shape window_attribute(const NodeContext& node, std::string_view name, int64_t count, int64_t least) {
  const Shape given = node.integers(name, Shape());
  return checked_list(name, given.empty() ? Shape(count, least) : given, count, least);
}

std::string_view auto_pad_of(const NodeContext& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

ir::Window window_of(const NodeContext& node, const Shape& x, const Shape& taps) {
  const int64_t rank = spatial_rank(x);
  ir::Window window = {.taps = checked_list("the kernel's shape", taps, rank, 1),
                       .strides = window_attribute(node, "strides", rank, 1),
                       .dilations = window_attribute(node, "dilations", rank, 1)};
  checked_size(window.taps);
  set_padding(node, x, window);
  for (int64_t axis = 0; axis < rank; ++axis) window.output.push_back(count_windows(node, x, window, axis));
  return window;
}

Value emit_conv(Builder& b, Value x, Value w, Value bias, const ir::Window& window, int64_t groups) {
  const ir::Conv conv = {.window = window, .groups = groups, .epilogue = {.bias = static_cast<bool>(bias)}};
  return b.emit(Op::kConv, bias ? Values{x, w, bias} : Values{x, w}, conv);
}

Value convolve(Builder& b, const NodeContext& node, Value x, Value w, Value bias) {
  const ir::Window window = window_of(node, b.shape(x), taps_of(b, node, x, w));
  const Value image = channels_last(b, x);
  return channels_first(b, emit_conv(b, image, taps_first(b, w), bias, window, node.count("group", 1)));
}

}  // namespace hr::lower
