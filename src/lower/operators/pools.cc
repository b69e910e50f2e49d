// Pooling.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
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
  const Value real = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat32);
  return b.cast(
      channels_first(b, b.emit(Op::kPool, {channels_last(b, real)}, Pool{kind, pool_window(b, node)})),
      b.dtype(x));
}

// [batch, channels, output..., taps]. A tap in the padding repeats the nearest one that is not.
Value windows_of(Builder& b, Value x, const ir::Window& window) {
  const int64_t rank = std::ssize(window.taps);
  for (int64_t i = rank - 1; i >= 0; --i) {
    const int64_t size = b.shape(x)[i + 2], step = window.dilations[i];
    Tensor table = Tensor::empty(DType::kInt64, {window.output[i], window.taps[i]});
    const std::span<int64_t> picked = table.mutable_values<int64_t>();
    for (int64_t k = 0; k < std::ssize(picked); ++k) {
      int64_t at = k / window.taps[i] * window.strides[i] + k % window.taps[i] * step - window.before[i];
      at += at < 0 ? round_up(-at, step) : at >= size ? -round_up(at - size + 1, step) : 0;
      picked[k] = std::clamp<int64_t>(at, 0, size - 1);
    }
    x = b.move_axis(b.gather(x, b.constant(table), i + 2), i + 3, rank + 2);
  }
  return b.reshape(x, joined(part_of(b.shape(x), 0, rank + 2), {product(window.taps)}));
}

Values lower_max_pool(Builder& b, const NodeContext& node) {
  const Value x = node.input(0), largest = pool(b, node, x, Pool::kMax);
  if (!node.wants(1)) return {largest};
  const int64_t rank = b.rank(x);
  Axes order = axis_range(0, rank);
  if (node.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Value positions =
      b.transpose(b.reshape(b.iota(DType::kInt64, b.type(x).size()), permute(b.shape(x), order)), order);
  const ir::Window window = pool_window(b, node);
  const Value best = b.emit(Op::kArgMax, {windows_of(b, x, window)}, ir::ArgMax{rank, false, false});
  return {largest, b.reshape(b.emit(Op::kGatherElements, {windows_of(b, positions, window), best},
                                    ir::AlongAxis{rank}),
                             b.shape(largest))};
}

Values lower_average_pool(Builder& b, const NodeContext& node) {
  return {
      pool(b, node, node.input(0), node.flag("count_include_pad") ? Pool::kMeanWithPadding : Pool::kMean)};
}

template <ir::Reduction::Kind kKind>
Value over_image(Builder& b, Value x) {
  return b.reduce(kKind, x, axis_range(2, 2 + spatial_rank(b.shape(x))));
}

template <ir::Reduction::Kind kKind>
Values lower_global_pool(Builder& b, const NodeContext& node) {
  return {over_image<kKind>(b, node.input(0))};
}

template <bool kGlobal>
Values lower_lp_pool(Builder& b, const NodeContext& node) {
  const auto power = [&](Value x, double exponent) {
    return node.as(b, "Pow", {x, b.scalar(DType::kFloat64, exponent)})[0];
  };
  const auto p = static_cast<double>(node.count("p", 2));
  const Value terms = power(b.unary(Op::kAbs, node.input(0)), p);
  return {
      power(kGlobal ? over_image<ir::Reduction::kSum>(b, terms) : pool(b, node, terms, Pool::kSum), 1 / p)};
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
      {.op = "GlobalLpPool", .since = 2, .code = lower_lp_pool<true>, .attributes = "p:int"},
      {.op = "GlobalMaxPool", .since = 1, .code = lower_global_pool<ir::Reduction::kMax>},
      {.op = "LpPool",
       .since = 2,
       .code = lower_lp_pool<false>,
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
