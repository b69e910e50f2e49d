// Operators that reduce or accumulate along axes.
#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

using ir::Reduction;
// The reduced axes keep size 1.
using Reducer = Value (*)(Builder& b, Value x, const Axes& axes);

Value apply_keepdims(Builder& b, const NodeContext& node, Value reduced, const Axes& axes) {
  if (node.flag("keepdims", true)) return reduced;
  Shape shape;
  for (int64_t axis = 0; axis < b.rank(reduced); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(b.shape(reduced)[axis]);
  }
  return b.reshape(reduced, std::move(shape));
}

Value widen_integers(Builder& b, Value x) { return is_float(b.dtype(x)) ? x : b.cast(x, DType::kFloat64); }

template <Reduction::Kind kKind>
Value reduce_by(Builder& b, Value x, const Axes& axes) {
  return b.reduce(kKind, x, axes);
}

Value l1_norm(Builder& b, Value x, const Axes& axes) {
  return b.reduce(Reduction::kSum, b.unary(Op::kAbs, x), axes);
}

Value sum_of_squares(Builder& b, Value x, const Axes& axes) {
  return b.reduce(Reduction::kSum, b.mul(x, x), axes);
}

Value l2_norm(Builder& b, Value x, const Axes& axes) {
  return b.cast(b.unary(Op::kSqrt, sum_of_squares(b, widen_integers(b, x), axes)), b.dtype(x));
}

Value log_of_sum(Builder& b, Value x, const Axes& axes) {
  const Value sum = b.reduce(Reduction::kSum, widen_integers(b, x), axes);
  return b.cast(b.unary(Op::kLog, sum), b.dtype(x));
}

// Subtracting the maximum keeps the exponentials from overflowing. An infinite one would give NaN.
Value log_sum_exp(Builder& b, Value x, const Axes& axes) {
  const Value floats = widen_integers(b, x);
  const Value largest = b.reduce(Reduction::kMax, floats, axes);
  const Value is_finite = b.less(b.unary(Op::kAbs, largest), b.scalar_like(largest, INFINITY));
  const Value shift = b.select(is_finite, largest, b.scalar_like(largest, 0));
  const Value exponentials = b.unary(Op::kExp, b.sub(floats, shift));
  return b.cast(b.add(log_of_sum(b, exponentials, axes), shift), b.dtype(x));
}

template <Reducer kReducer>
Values lower_reduce(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Axes axes = wrap_axes(node.list("axes", 1).value_or(Axes()), b.rank(x));
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axis_range(0, b.rank(x));
  return {apply_keepdims(b, node, kReducer(b, x, axes), axes)};
}

Values lower_arg_extreme(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const ir::ArgMax search = {.axis = node.axis(0),
                             .smallest = node.def().op == "ArgMin",
                             .last_of_equals = node.flag("select_last_index")};
  Shape shape = b.shape(x);
  shape[search.axis] = 1;
  // kArgMax refuses an empty axis, but that is allowed if the result is empty too.
  const bool is_empty = std::ranges::count(shape, 0) > 0;
  const Value indices = is_empty ? b.filled(DType::kInt64, shape, 0) : b.emit(Op::kArgMax, {x}, search);
  return {apply_keepdims(b, node, indices, {search.axis})};
}

template <ir::Cumulative::Kind kKind>
Values lower_cumulate(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const int64_t axis = wrap_axis(node.integer_in(1), b.rank(x));
  const int64_t size = b.shape(x)[axis];
  const auto reverse_if_asked = [&](Value v) {
    return node.flag("reverse") ? b.slice(v, axis, size - 1, size, /*step=*/-1) : v;
  };
  x = reverse_if_asked(x);
  if (node.flag("exclusive")) {
    const double neutral = kKind == ir::Cumulative::kSum ? 0 : 1;
    x = b.slice(b.pad(x, axis, 1, 0, neutral), axis, 0, size);
  }
  return {reverse_if_asked(b.emit(Op::kCumulate, {x}, ir::Cumulative{kKind, axis}))};
}

Values lower_log_cumulate(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  if (!is_float(b.dtype(x))) fail<ModelError>("it needs floating-point data, but got ", b.dtype(x));
  return {b.emit(Op::kCumulate, {x}, ir::Cumulative{ir::Cumulative::kLogSumExp, node.axis(0)})};
}

Values lower_lp_normalization(Builder& b, const NodeContext& node) {
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail<ModelError>("p must be 1 or 2");
  const Value x = node.input(0);
  const Axes axes = {node.axis(-1)};
  const Value zero = b.scalar_like(x, 0);
  const Value norm = p == 1 ? l1_norm(b, x, axes) : l2_norm(b, x, axes);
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
       .code = lower_arg_extreme,
       .attributes = "axis:int keepdims:int select_last_index:int"},
      {.op = "ArgMin",
       .since = 1,
       .code = lower_arg_extreme,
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
      reduce_row<l1_norm>("ReduceL1"),
      reduce_row<l2_norm>("ReduceL2"),
      reduce_row<log_of_sum>("ReduceLogSum"),
      reduce_row<log_sum_exp>("ReduceLogSumExp"),
      reduce_row<reduce_by<Reduction::kMax>>("ReduceMax"),
      reduce_row<reduce_by<Reduction::kMean>>("ReduceMean"),
      reduce_row<reduce_by<Reduction::kMin>>("ReduceMin"),
      reduce_row<reduce_by<Reduction::kProduct>>("ReduceProd"),
      reduce_row<reduce_by<Reduction::kSum>>("ReduceSum"),
      reduce_row<sum_of_squares>("ReduceSumSquare"),
  };
  return kTable;
}

}  // namespace hr::lower
