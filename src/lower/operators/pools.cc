// Pooling.
#include <algorithm>
#include <span>

#include "base/dtype_traits.h"
#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

using ir::Pool;

ir::Window pool_window(const Builder& b, const NodeContext& node) {
  return window_of(node, b.shape(node.input(0)), node.integers("kernel_shape"));
}

Value pool(Builder& b, const NodeContext& node, Value x, Pool::Kind kind) {
  const Value floats = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat32);
  const Value y = b.emit(Op::kPool, {channels_last(b, floats)}, Pool{kind, pool_window(b, node)});
  return b.cast(channels_first(b, y), b.dtype(x));
}

// [windows, taps]: the pixel that each tap reads, along a spatial axis of `size`. A tap in the padding
// repeats the nearest tap that is not.
Tensor tap_positions(const ir::Window& window, int64_t axis, int64_t size) {
  const int64_t taps = window.taps[axis];
  const int64_t dilation = window.dilations[axis];
  Tensor table = Tensor::empty(DType::kInt64, {window.output[axis], taps});
  const std::span<int64_t> positions = table.mutable_values<int64_t>();
  for (int64_t output = 0; output < window.output[axis]; ++output) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t pixel = output * window.strides[axis] + tap * dilation - window.before[axis];
      if (pixel < 0) {
        pixel += round_up(-pixel, dilation);
      } else if (pixel >= size) {
        pixel -= round_up(pixel - size + 1, dilation);
      }
      positions[output * taps + tap] = std::clamp<int64_t>(pixel, 0, size - 1);
    }
  }
  return table;
}

// [batch, channels, output..., taps]
Value gather_windows(Builder& b, Value x, const ir::Window& window) {
  const int64_t rank = std::ssize(window.taps);
  for (int64_t i = rank - 1; i >= 0; --i) {
    const Value positions = b.constant(tap_positions(window, i, b.shape(x)[i + 2]));
    x = b.move_axis(b.gather(x, positions, i + 2), i + 3, rank + 2);
  }
  return b.reshape(x, joined(part_of(b.shape(x), 0, rank + 2), {product(window.taps)}));
}

// The flat index in the input of each window's maximum, as [batch, channels, output..., 1].
Value max_pool_indices(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t rank = b.rank(x);
  // With storage_order, the spatial axes count in column-major order.
  Axes order = axis_range(0, rank);
  if (node.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Value counted = b.reshape(b.iota(DType::kInt64, b.type(x).size()), permute(b.shape(x), order));
  const Value indices = b.transpose(counted, order);

  const ir::Window window = pool_window(b, node);
  const Value best_tap = b.emit(Op::kArgMax, {gather_windows(b, x, window)}, ir::ArgMax{.axis = rank});
  return b.emit(Op::kGatherElements, {gather_windows(b, indices, window), best_tap}, ir::AlongAxis{rank});
}

Values lower_max_pool(Builder& b, const NodeContext& node) {
  const Value y = pool(b, node, node.input(0), Pool::kMax);
  if (!node.wants(1)) return {y};
  return {y, b.reshape(max_pool_indices(b, node), b.shape(y))};
}

Values lower_average_pool(Builder& b, const NodeContext& node) {
  const Pool::Kind kind = node.flag("count_include_pad") ? Pool::kMeanWithPadding : Pool::kMean;
  return {pool(b, node, node.input(0), kind)};
}

Value global_pool(Builder& b, Value x, ir::Reduction::Kind kind) {
  return b.reduce(kind, x, axis_range(2, 2 + spatial_rank(b.shape(x))));
}

template <ir::Reduction::Kind kKind>
Values lower_global_pool(Builder& b, const NodeContext& node) {
  return {global_pool(b, node.input(0), kKind)};
}

Values lower_lp_pool(Builder& b, const NodeContext& node) {
  const auto power = [&](Value x, double exponent) {
    return node.as(b, "Pow", {x, b.scalar(DType::kFloat64, exponent)})[0];
  };
  const auto p = static_cast<double>(node.count("p", 2));
  const Value terms = power(b.unary(Op::kAbs, node.input(0)), p);
  const bool is_global = node.def().op == "GlobalLpPool";
  const Value sums =
      is_global ? global_pool(b, terms, ir::Reduction::kSum) : pool(b, node, terms, Pool::kSum);
  return {power(sums, 1 / p)};
}

}  // namespace

std::span<const Lowering> pool_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "AveragePool",
       .since = 1,
       .code = lower_average_pool,
       .attributes = "auto_pad:string ceil_mode:int count_include_pad:int dilations:ints kernel_shape:ints "
                     "pads:ints strides:ints"},
      {.op = "GlobalAveragePool", .since = 1, .code = lower_global_pool<ir::Reduction::kMean>},
      {.op = "GlobalLpPool", .since = 2, .code = lower_lp_pool, .attributes = "p:int"},
      {.op = "GlobalMaxPool", .since = 1, .code = lower_global_pool<ir::Reduction::kMax>},
      {.op = "LpPool",
       .since = 2,
       .code = lower_lp_pool,
       .attributes =
           "auto_pad:string ceil_mode:int dilations:ints kernel_shape:ints p:int pads:ints strides:ints"},
      {.op = "MaxPool",
       .since = 1,
       .code = lower_max_pool,
       .attributes = "auto_pad:string ceil_mode:int dilations:ints kernel_shape:ints pads:ints "
                     "storage_order:int strides:ints",
       .outputs = 2},
  };
  return kTable;
}

}  // namespace hr::lower
