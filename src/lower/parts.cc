#include "lower/parts.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::lower {

Shape joined(Shape shape, const Shape& rest) {
  shape.insert(shape.end(), rest.begin(), rest.end());
  return shape;
}

Shape part_of(const Shape& shape, int64_t begin, int64_t end) {
  return {shape.begin() + begin, shape.begin() + std::min(end, std::ssize(shape))};
}

Value along(Builder& b, Value x, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = b.type(x).size();
  return b.reshape(x, std::move(shape));
}

Value count_along(Builder& b, int64_t count, int64_t axis, int64_t rank) {
  return along(b, b.iota(DType::kInt64, count), axis, rank);
}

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

Shape window_attribute(const Call& call, std::string_view name, int64_t count, int64_t least) {
  const Shape given = call.integers(name, Shape());
  return checked_list(name, given.empty() ? Shape(count, least) : given, count, least);
}

ir::Window window_of(const Call& call, const Shape& x, const Shape& taps) {
  const int64_t rank = spatial_rank(x);
  ir::Window window = {checked_list("the kernel's shape", taps, rank, 1),
                       window_attribute(call, "strides", rank, 1),
                       window_attribute(call, "dilations", rank, 1)};
  checked_size(window.taps);
  const Shape pads = window_attribute(call, "pads", 2 * rank, 0);
  const std::string_view padding = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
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
    const int64_t slack = size + before + after - extent + (call.flag("ceil_mode") ? stride - 1 : 0);
    if (slack < 0 && size > 0)
      fail<ShapeError>("a window of ", extent, " does not fit axis ", axis + 2, " of shape ", x);
    int64_t output = slack < 0 ? 0 : slack / stride + 1;
    // Rounding up must not start a window beyond the data.
    if (call.flag("ceil_mode") && output > 0 && (output - 1) * stride >= size + before) --output;
    // PyTorch and ONNX Runtime never count what a rounded-up window overhangs. The standard's one case
    // of this, which is dilated, does; so there, neither answer can be trusted to be the one meant.
    const bool overhangs = (output - 1) * stride + extent > size + before + after;
    if (overhangs && window.dilations[axis] > 1 && call.flag("count_include_pad")) {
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
