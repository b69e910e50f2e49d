// Convolution and pooling. The IR has them channels-last, so each is wrapped in transposes.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kLargestExtent = int64_t{1} << 30;

Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, b.rank(x) - 1); }
Value channels_first(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, 1); }

int64_t spatial_rank(const Shape& shape) {
  if (shape.size() < 3)
    fail<ShapeError>("it needs [batch, channels, spatial axes...], but got shape ", shape);
  return std::ssize(shape) - 2;
}

Shape checked_list(std::string_view name, Shape values, int64_t count, int64_t least) {
  const auto is_valid = [&](int64_t value) { return value >= least && value <= kLargestExtent; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, is_valid)) {
    fail<ShapeError>(name, " is ", values, ", but needs ", count_of(count, "value"), " from ", least,
                     " to 2^30");
  }
  return values;
}

ir::Window window_of(const Call& call, const Shape& x, const Shape& taps) {
  const int64_t rank = spatial_rank(x);
  const auto attribute = [&](std::string_view name, int64_t count, int64_t least) {
    const Shape given = call.integers(name, Shape());
    return checked_list(name, given.empty() ? Shape(count, least) : given, count, least);
  };
  ir::Window window = {checked_list("the kernel's shape", taps, rank, 1), attribute("strides", rank, 1),
                       attribute("dilations", rank, 1)};
  checked_size(window.taps);
  const Shape pads = attribute("pads", 2 * rank, 0);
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
    int64_t output = size == 0 ? 0 : slack / stride + 1;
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

Values lower_conv(Builder& b, const Call& call) {
  const Value x = call.input(0), w = call.input(1);
  if (b.rank(w) != spatial_rank(b.shape(x)) + 2)
    fail<ShapeError>("weights of shape ", b.shape(w), " do not fit data of shape ", b.shape(x));
  const Shape taps(b.shape(w).begin() + 2, b.shape(w).end());
  if (call.integers("kernel_shape", taps) != taps)
    fail<ModelError>("kernel_shape does not match weights of shape ", b.shape(w));
  const ir::Conv conv = {window_of(call, b.shape(x), taps),
                         checked_list("group", {call.integer("group", 1)}, 1, 1)[0],
                         {.bias = call.has(2)}};
  Axes taps_first = axis_range(2, b.rank(w));
  taps_first.insert(taps_first.end(), {1, 0});
  Values inputs = {channels_last(b, x), b.transpose(w, taps_first)};
  if (call.has(2)) inputs.push_back(call.input(2));
  return {channels_first(b, b.emit(Op::kConv, std::move(inputs), conv))};
}

Value pool(Builder& b, const Call& call, ir::Pool::Kind kind) {
  const Value x = call.input(0), real = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat32);
  const ir::Pool attrs = {kind, window_of(call, b.shape(x), call.integers("kernel_shape"))};
  return b.cast(channels_first(b, b.emit(Op::kPool, {channels_last(b, real)}, attrs)), b.dtype(x));
}

Values lower_max_pool(Builder& b, const Call& call) { return {pool(b, call, ir::Pool::kMax)}; }

Values lower_average_pool(Builder& b, const Call& call) {
  return {pool(b, call, call.flag("count_include_pad") ? ir::Pool::kMeanWithPadding : ir::Pool::kMean)};
}

template <ir::Reduction::Kind kKind>
Values lower_global_pool(Builder& b, const Call& call) {
  return {b.reduce(kKind, call.input(0), axis_range(2, 2 + spatial_rank(b.shape(call.input(0)))))};
}

}  // namespace

std::span<const Lowering> window_lowerings() {
  static constexpr Lowering kTable[] = {
      {"AveragePool",
       1,
       lower_average_pool,
       {1, 1},
       "auto_pad:s ceil_mode:i count_include_pad:i dilations:I kernel_shape:I pads:I strides:I"},
      {"Conv", 1, lower_conv, {2, 3}, "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"},
      {"GlobalAveragePool", 1, lower_global_pool<ir::Reduction::kMean>},
      {"GlobalMaxPool", 1, lower_global_pool<ir::Reduction::kMax>},
      {"MaxPool",
       1,
       lower_max_pool,
       {1, 1},
       "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I storage_order:i strides:I"},
  };
  return kTable;
}

}  // namespace hr::lower
