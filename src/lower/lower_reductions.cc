#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

using ir::Reduction;
using Reducer = Value (*)(Builder& b, Value x, const Axes& axes);

Value drop_unless_kept(Builder& b, const Call& call, Value reduced, const Axes& axes) {
  if (call.flag("keepdims", true)) return reduced;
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
Values lower_reduce(Builder& b, const Call& call) {
  const Value x = call.input(0);
  Axes axes = wrap_axes(call.list("axes", 1).value_or(Axes()), b.rank(x));
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, b.rank(x));
  return {drop_unless_kept(b, call, kReducer(b, x, axes), axes)};
}

template <bool kSmallest>
Values lower_arg_max(Builder& b, const Call& call) {
  const ir::ArgMax search = {call.axis(0), kSmallest, call.flag("select_last_index")};
  Shape shape = b.shape(call.input(0));
  shape[search.axis] = 1;
  // The axis may be empty if the result is.
  const Value places = std::ranges::count(shape, 0) > 0 ? b.filled(DType::kInt64, shape, 0)
                                                        : b.emit(Op::kArgMax, {call.input(0)}, search);
  return {drop_unless_kept(b, call, places, {search.axis})};
}

template <ir::Cumulative::Kind kKind>
Values lower_cumulate(Builder& b, const Call& call) {
  Value x = call.input(0);
  const int64_t axis = wrap_axis(call.integer_in(1), b.rank(x)), size = b.shape(x)[axis];
  const auto in_direction = [&](Value v) {
    return call.flag("reverse") ? b.slice(v, axis, size - 1, size, -1) : v;
  };
  x = in_direction(x);
  if (call.flag("exclusive"))
    x = b.slice(b.pad(x, axis, 1, 0, kKind == ir::Cumulative::kSum ? 0 : 1), axis, 0, size);
  return {in_direction(b.emit(Op::kCumulate, {x}, ir::Cumulative{kKind, axis}))};
}

Values lower_log_cumulate(Builder& b, const Call& call) {
  if (!is_float(b.dtype(call.input(0))))
    fail<ModelError>("it needs floating-point data, but got ", b.dtype(call.input(0)));
  return {b.emit(Op::kCumulate, {call.input(0)}, ir::Cumulative{ir::Cumulative::kLogSumExp, call.axis(0)})};
}

Values lower_lp_normalization(Builder& b, const Call& call) {
  if (call.integer("p", 2) != 1 && call.integer("p", 2) != 2) fail<ModelError>("p must be 1 or 2");
  const Value x = call.input(0), zero = b.scalar_like(x, 0);
  const Value norm = (call.integer("p", 2) == 1 ? sum_of_sizes : euclidean_length)(b, x, {call.axis(-1)});
  return {b.select(b.equal(norm, zero), zero, b.div(x, norm))};
}

// The axes moved from an attribute to an input at some opset. Both forms mean the same.
template <Reducer kReducer>
constexpr Lowering reduce_row(std::string_view op) {
  return {op, 1, lower_reduce<kReducer>, {1, 2}, "axes:I keepdims:i noop_with_empty_axes:i", only_input(1)};
}

}  // namespace

std::span<const Lowering> reduction_lowerings() {
  static constexpr Lowering kTable[] = {
      {"ArgMax", 1, lower_arg_max<false>, {1, 1}, "axis:i keepdims:i select_last_index:i"},
      {"ArgMin", 1, lower_arg_max<true>, {1, 1}, "axis:i keepdims:i select_last_index:i"},
      {"CumProd",
       26,
       lower_cumulate<ir::Cumulative::kProduct>,
       {2, 2},
       "exclusive:i reverse:i",
       only_input(1)},
      {"CumSum", 11, lower_cumulate<ir::Cumulative::kSum>, {2, 2}, "exclusive:i reverse:i", only_input(1)},
      {"LogCumSumExp", 29, lower_log_cumulate, {1, 1}, "axis:i"},
      {"LpNormalization", 1, lower_lp_normalization, {1, 1}, "axis:i p:i"},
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
