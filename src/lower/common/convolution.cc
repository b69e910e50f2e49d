#include "lower/common/convolution.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::lower {

int64_t spatial_rank(const Shape& shape) {
  if (shape.size() < 3)
    fail<ShapeError>("it needs [batch, channels, spatial axes...], but got shape ", shape);
  return std::ssize(shape) - 2;
}

static Shape checked_list(std::string_view name, Shape values, int64_t count, int64_t least) {
  // The limit keeps the arithmetic on windows far from overflow.
  const auto is_valid = [&](int64_t value) { return value >= least && value <= int64_t{1} << 30; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, is_valid)) {
    fail<ShapeError>(name, " is ", values, ", but needs ", count_of(count, "value"), " from ", least,
                     " to 2^30");
  }
  return values;
}

Shape window_attribute(const NodeContext& node, std::string_view name, int64_t count, int64_t least) {
  const Shape given = node.integers(name, Shape());
  return checked_list(name, given.empty() ? Shape(count, least) : given, count, least);
}

ir::Window window_of(const NodeContext& node, const Shape& x, const Shape& taps) {
  const int64_t rank = spatial_rank(x);
  ir::Window window = {checked_list("the kernel's shape", taps, rank, 1),
                       window_attribute(node, "strides", rank, 1),
                       window_attribute(node, "dilations", rank, 1)};
  checked_size(window.taps);
  const Shape pads = window_attribute(node, "pads", 2 * rank, 0);
  const std::string_view padding = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = x[axis + 2], stride = window.strides[axis],
                  extent = (taps[axis] - 1) * window.dilations[axis] + 1;
    int64_t before = padding == "NOTSET" ? pads[axis] : 0,
            after = padding == "NOTSET" ? pads[axis + rank] : 0;
    if (padding.starts_with("SAME")) {
      const int64_t total = std::max<int64_t>((ceil_div(size, stride) - 1) * stride + extent - size, 0);
      before = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    const int64_t slack = size + before + after - extent + (node.flag("ceil_mode") ? stride - 1 : 0);
    if (slack < 0 && size > 0)
      fail<ShapeError>("a window of ", extent, " does not fit axis ", axis + 2, " of shape ", x);
    int64_t output = slack < 0 ? 0 : slack / stride + 1;
    // Rounding up must not start a window beyond the data.
    if (node.flag("ceil_mode") && output > 0 && (output - 1) * stride >= size + before) --output;
    // PyTorch and ONNX Runtime never count what a rounded-up window overhangs. The standard's one case
    // of this, which is dilated, does; so there, neither answer can be trusted to be the one meant.
    const bool overhangs = (output - 1) * stride + extent > size + before + after;
    if (overhangs && window.dilations[axis] > 1 && node.flag("count_include_pad")) {
      fail<ModelError>(
          "runtimes disagree on dilations with ceil_mode and count_include_pad; pad the input explicitly");
    }
    window.before.push_back(before);
    window.after.push_back(after);
    window.output.push_back(output);
  }
  return window;
}

}  // namespace hr::lower
