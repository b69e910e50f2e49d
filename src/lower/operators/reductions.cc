#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

using ir::Reduction;
using Reducer = Value (*)(Builder& b, Value x, const Axes& axes);

Value drop_unless_kept(Builder& b, const NodeContext& node, Value reduced, const Axes& axes) {
  if (node.flag("keepdims", true)) return reduced;
  Shape shape;
  for (int64_t axis = 0; axis < b.rank(reduced); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(b.shape(reduced)[axis]);
  }
  return b.reshape(reduced, std::move(shape));
}

template <Reduction::Kind kKind>
Value plain(Builder& b, Value x, const Axes& axes) {
  return b.reduce(kKind, x, axes);
}

Value sum_of_sizes(Builder& b, Value x, const Axes& axes) {
  return b.reduce(Reduction::kSum, b.unary(Op::kAbs, x), axes);
}
Value sum_of_squares(Builder& b, Value x, const Axes& axes) {
  return b.reduce(Reduction::kSum, b.mul(x, x), axes);
}

Value euclidean_length(Builder& b, Value x, const Axes& axes) {
  const Value real = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat64);
  return b.cast(b.unary(Op::kSqrt, sum_of_squares(b, real, axes)), b.dtype(x));
}

Value log_of_sum(Builder& b, Value x, const Axes& axes) {
  const Value real = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat64);
  return b.cast(b.unary(Op::kLog, b.reduce(Reduction::kSum, real, axes)), b.dtype(x));
}

Value log_sum_exp(Builder& b, Value x, const Axes& axes) {
  const Value real = is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat64),
              top = b.reduce(Reduction::kMax, real, axes);
  const Value shift =
      b.select(b.less(b.unary(Op::kAbs, top), b.scalar_like(top, INFINITY)), top, b.scalar_like(top, 0));
  return b.cast(b.add(log_of_sum(b, b.unary(Op::kExp, b.sub(real, shift)), axes), shift), b.dtype(x));
}

template <Reducer kReducer>
Values lower_reduce(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Axes axes = wrap_axes(node.list("axes", 1).value_or(Axes()), b.rank(x));
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axis_range(0, b.rank(x));
  return {drop_unless_kept(b, node, kReducer(b, x, axes), axes)};
}

template <bool kSmallest>
Values lower_arg_max(Builder& b, const NodeContext& node) {
  const ir::ArgMax search = {node.axis(0), kSmallest, node.flag("select_last_index")};
  Shape shape = b.shape(node.input(0));
  shape[search.axis] = 1;
  // The axis may be empty if the result is.
  const Value places = std::ranges::count(shape, 0) > 0 ? b.filled(DType::kInt64, shape, 0)
                                                        : b.emit(Op::kArgMax, {node.input(0)}, search);
  return {drop_unless_kept(b, node, places, {search.axis})};
}

template <ir::Cumulative::Kind kKind>
Values lower_cumulate(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const int64_t axis = wrap_axis(node.integer_in(1), b.rank(x)), size = b.shape(x)[axis];
  const auto in_direction = [&](Value v) {
    return node.flag("reverse") ? b.slice(v, axis, size - 1, size, -1) : v;
  };
  x = in_direction(x);
  if (node.flag("exclusive"))
    x = b.slice(b.pad(x, axis, 1, 0, kKind == ir::Cumulative::kSum ? 0 : 1), axis, 0, size);
  return {in_direction(b.emit(Op::kCumulate, {x}, ir::Cumulative{kKind, axis}))};
}

Values lower_log_cumulate(Builder& b, const NodeContext& node) {
  if (!is_float(b.dtype(node.input(0))))
    fail<ModelError>("it needs floating-point data, but got ", b.dtype(node.input(0)));
  return {b.emit(Op::kCumulate, {node.input(0)}, ir::Cumulative{ir::Cumulative::kLogSumExp, node.axis(0)})};
}

Values lower_lp_normalization(Builder& b, const NodeContext& node) {
  if (node.integer("p", 2) != 1 && node.integer("p", 2) != 2) fail<ModelError>("p must be 1 or 2");
  const Value x = node.input(0), zero = b.scalar_like(x, 0);
  const Value norm = (node.integer("p", 2) == 1 ? sum_of_sizes : euclidean_length)(b, x, {node.axis(-1)});
  return {b.select(b.equal(norm, zero), zero, b.div(x, norm))};
}

// The axes moved from an attribute to an input at some opset. Both forms mean the same.
template <Reducer kReducer>
constexpr Lowering reduce_row(std::string_view op) {
  return {.op = op,
          .since = 1,
          .code = lower_reduce<kReducer>,
          .inputs = {1, 2},
          .attributes = "axes:ints keepdims:int noop_with_empty_axes:int",
          .by_value = only_input(1)};
}

}  // namespace

std::span<const Lowering> reduction_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "ArgMax",
       .since = 1,
       .code = lower_arg_max<false>,
       .attributes = "axis:int keepdims:int select_last_index:int"},
      {.op = "ArgMin",
       .since = 1,
       .code = lower_arg_max<true>,
       .attributes = "axis:int keepdims:int select_last_index:int"},
      {.op = "CumProd",
       .since = 26,
       .code = lower_cumulate<ir::Cumulative::kProduct>,
       .inputs = {2, 2},
       .attributes = "exclusive:int reverse:int",
       .by_value = only_input(1)},
      {.op = "CumSum",
       .since = 11,
       .code = lower_cumulate<ir::Cumulative::kSum>,
       .inputs = {2, 2},
       .attributes = "exclusive:int reverse:int",
       .by_value = only_input(1)},
      {.op = "LogCumSumExp", .since = 29, .code = lower_log_cumulate, .attributes = "axis:int"},
      {.op = "LpNormalization", .since = 1, .code = lower_lp_normalization, .attributes = "axis:int p:int"},
      reduce_row<sum_of_sizes>("ReduceL1"),
      reduce_row<euclidean_length>("ReduceL2"),
      reduce_row<log_of_sum>("ReduceLogSum"),
      reduce_row<log_sum_exp>("ReduceLogSumExp"),
      reduce_row<plain<Reduction::kMax>>("ReduceMax"),
      reduce_row<plain<Reduction::kMean>>("ReduceMean"),
      reduce_row<plain<Reduction::kMin>>("ReduceMin"),
      reduce_row<plain<Reduction::kProduct>>("ReduceProd"),
      reduce_row<plain<Reduction::kSum>>("ReduceSum"),
      reduce_row<sum_of_squares>("ReduceSumSquare"),
  };
  return kTable;
}

}  // namespace hr::lower
