// The gradients of operations that only pick or place elements.
#include <cstdlib>
#include <utility>

#include "autodiff/rules.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

using lower::joined;
using lower::part_of;

void slice_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& region = ctx.node.get<ir::Region>();
  const Shape& shape = b.shape(ctx.input(0));
  ir::Pads margins = {Shape(shape.size()), Shape(shape.size())};
  Value g = ctx.grad;
  Axes cut_axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t step = region.steps[axis];
    if (step < 0) g = b.reverse(g, {axis});
    g = b.dilate(g, axis, std::abs(step));
    const int64_t size = b.shape(g)[axis];
    margins.before[axis] = region.starts[axis] - (step < 0 ? size - 1 : 0);
    margins.after[axis] = shape[axis] - margins.before[axis] - size;
    if (size != shape[axis]) cut_axes.push_back(axis);
  }
  if (cut_axes.size() == 1) {
    ctx.terms[0]->add_part(cut_axes[0], margins.before[cut_axes[0]], g);
  } else {
    ctx.add_gradient(0, b.pad(g, std::move(margins), ctx.number(0)));
  }
}

void pad_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& margins = ctx.node.get<ir::Pads>();
  const Shape& shape = b.shape(ctx.input(0));
  ctx.add_gradient(0, b.slice(ctx.grad, {margins.before, Shape(shape.size(), 1), shape}));
  if (!ctx.needs_gradient(1)) return;
  const Value outside = b.pad(b.filled(b.dtype(ctx.grad), shape, 0), margins, ctx.number(1));
  const Value sum = b.reduce(ir::Reduction::kSum, b.mul(ctx.grad, outside), axis_range(0, b.rank(ctx.grad)));
  ctx.add_gradient(1, b.reshape(sum, b.shape(ctx.input(1))));
}

void concat_rule(const RuleContext& ctx) {
  const int64_t axis = ctx.node.get<ir::AlongAxis>().axis;
  int64_t start = 0;
  for (size_t i = 0; i < ctx.node.inputs.size(); ++i) {
    const int64_t size = ctx.b.shape(ctx.input(i))[axis];
    ctx.add_gradient(i, ctx.b.slice(ctx.grad, axis, start, size));
    start += size;
  }
}

Value scatter_add(Builder& b, const Shape& shape, Value indices, Value terms,
                  int64_t axis = ir::Scatter::kByTuples) {
  return b.emit(Op::kScatter, {b.filled(b.dtype(terms), shape, 0), indices, terms},
                ir::Scatter{axis, Op::kAdd});
}

// The gradient of `x`, from the gradient `g` of what was gathered from it.
Value gather_gradient(Builder& b, Value x, Value indices, int64_t axis, Value g) {
  const Shape& shape = b.shape(x);
  const int64_t outer = product(shape, 0, axis);
  const int64_t inner = product(shape, axis + 1, b.rank(x));
  const int64_t count = b.type(indices).size();
  const Value rows = b.transpose(b.reshape(g, {outer, count, inner}), {1, 0, 2});
  const Value sums = scatter_add(b, {shape[axis], outer, inner}, b.reshape(indices, {count, 1}), rows);
  return b.reshape(b.transpose(sums, {1, 0, 2}), shape);
}

// The batch axes become one more entry of each tuple.
void gather_nd_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const Shape& shape = b.shape(ctx.input(0));
  const Shape& index_shape = b.shape(ctx.input(1));
  const int64_t batch_axes = ctx.node.get<ir::AlongAxis>().axis;
  const int64_t batch = product(shape, 0, batch_axes);
  const int64_t tuple_size = index_shape.back();
  const int64_t tuple_count = product(index_shape, batch_axes, std::ssize(index_shape) - 1);

  const Value batch_index = b.broadcast(lower::count_along(b, batch, 0, 3), {batch, tuple_count, 1});
  const Value tuples = b.reshape(b.cast(ctx.input(1), DType::kInt64), {batch, tuple_count, tuple_size});
  const Value indices = b.concat({batch_index, tuples}, 2);
  const Value terms =
      b.reshape(ctx.grad, joined({batch, tuple_count}, part_of(shape, batch_axes + tuple_size)));
  const Value sums = scatter_add(b, joined({batch}, part_of(shape, batch_axes)), indices, terms);
  ctx.add_gradient(0, b.reshape(sums, shape));
}

void resample_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const int64_t axis = ctx.node.get<ir::AlongAxis>().axis;
  const int64_t rank = b.rank(ctx.grad) + 1;
  const Value g = b.expand(ctx.grad, axis + 1);
  const Value weights = b.reshape(ctx.input(2), joined(b.shape(ctx.input(2)), Shape(rank - axis - 2, 1)));
  if (ctx.needs_gradient(0))
    ctx.add_gradient(0, gather_gradient(b, ctx.input(0), ctx.input(1), axis, b.mul(g, weights)));
  if (!ctx.needs_gradient(2)) return;
  const Value terms = b.mul(g, b.gather(ctx.input(0), ctx.input(1), axis));
  const Axes others = joined(axis_range(0, axis), axis_range(axis + 2, rank));
  ctx.add_gradient(2, b.reshape(b.reduce(ir::Reduction::kSum, terms, others), b.shape(ctx.input(2))));
}

// The elements of `from` at the places that the scatter writes to.
Value gather_scattered(const RuleContext& ctx, Value from) {
  const int64_t axis = ctx.node.get<ir::Scatter>().axis;
  if (axis == ir::Scatter::kByTuples)
    return ctx.b.emit(Op::kGatherNd, {from, ctx.input(1)}, ir::AlongAxis{0});
  return ctx.b.emit(Op::kGatherElements, {from, ctx.input(1)}, ir::AlongAxis{axis});
}

// Another scatter, to the same places.
Value scatter_alike(const RuleContext& ctx, Value into, Value updates, Op combine) {
  const int64_t axis = ctx.node.get<ir::Scatter>().axis;
  return ctx.b.emit(Op::kScatter, {into, ctx.input(1), updates}, ir::Scatter{axis, combine});
}

// Of several updates to one place, the last counts.
void scatter_replace_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  constexpr int kNoUpdate = -1;
  const ir::Type& updates = b.type(ctx.input(2));
  const Value numbers = b.reshape(b.iota(DType::kInt64, updates.size()), updates.shape);
  const Value untouched = b.filled(DType::kInt64, b.shape(ctx.input(0)), kNoUpdate);
  const Value last_update = scatter_alike(ctx, untouched, numbers, Op::kCast);
  ctx.add_gradient(0, ctx.where(ctx.equals(last_update, kNoUpdate), ctx.grad));
  const Value is_last = b.equal(gather_scattered(ctx, last_update), numbers);
  ctx.add_gradient(2, ctx.where(is_last, gather_scattered(ctx, ctx.grad)));
}

// Each factor gets the product of the others, which is 0 if there is a zero among them.
void scatter_multiply_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto zero_flags = [&](Value x) { return b.cast(ctx.equals(x, 0), b.dtype(ctx.grad)); };
  const auto ones_for_zeros = [&](Value x) { return b.select(ctx.equals(x, 0), ctx.number(1), x); };
  const Value x_zeros = zero_flags(ctx.input(0));
  const Value x_factors = ones_for_zeros(ctx.input(0));
  const Value update_zeros = zero_flags(ctx.input(2));
  const Value update_factors = ones_for_zeros(ctx.input(2));

  const Value products = b.mul(ctx.grad, scatter_alike(ctx, x_factors, update_factors, Op::kMul));
  const Value zero_counts = scatter_alike(ctx, x_zeros, update_zeros, Op::kAdd);
  ctx.add_gradient(0, ctx.where(b.equal(zero_counts, x_zeros), b.div(products, x_factors)));
  const Value has_no_other_zero = b.equal(gather_scattered(ctx, zero_counts), update_zeros);
  ctx.add_gradient(2, ctx.where(has_no_other_zero, b.div(gather_scattered(ctx, products), update_factors)));
}

// All that equal the minimum or maximum share its gradient.
void scatter_extreme_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto equal_flags = [&](Value p, Value q) { return b.cast(b.equal(p, q), b.dtype(ctx.grad)); };
  const Value x_flags = equal_flags(ctx.input(0), ctx.result);
  const Value update_flags = equal_flags(ctx.input(2), gather_scattered(ctx, ctx.result));
  const Value share = b.div(ctx.grad, scatter_alike(ctx, x_flags, update_flags, Op::kAdd));
  ctx.add_gradient(0, b.mul(share, x_flags));
  ctx.add_gradient(2, b.mul(gather_scattered(ctx, share), update_flags));
}

void scatter_rule(const RuleContext& ctx) {
  switch (ctx.node.get<ir::Scatter>().combine) {
    case Op::kAdd:
      ctx.add_gradient(0, ctx.grad);
      ctx.add_gradient(2, gather_scattered(ctx, ctx.grad));
      break;
    case Op::kCast: scatter_replace_rule(ctx); break;
    case Op::kMul: scatter_multiply_rule(ctx); break;
    default: scatter_extreme_rule(ctx);
  }
}

}  // namespace

bool movement_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  switch (ctx.node.op) {
    case Op::kReshape: ctx.add_gradient(0, b.reshape(ctx.grad, b.shape(ctx.input(0)))); break;
    case Op::kBroadcast: ctx.add_gradient(0, ctx.grad); break;
    case Op::kTranspose:
      ctx.add_gradient(0, b.transpose(ctx.grad, inverse(ctx.node.get<ir::Permutation>().axes)));
      break;
    case Op::kSlice: slice_rule(ctx); break;
    case Op::kPad: pad_rule(ctx); break;
    case Op::kConcat: concat_rule(ctx); break;
    case Op::kGather:
      ctx.add_gradient(
          0, gather_gradient(b, ctx.input(0), ctx.input(1), ctx.node.get<ir::AlongAxis>().axis, ctx.grad));
      break;
    case Op::kGatherElements:
      ctx.add_gradient(0, scatter_add(b, b.shape(ctx.input(0)), ctx.input(1), ctx.grad,
                                      ctx.node.get<ir::AlongAxis>().axis));
      break;
    case Op::kGatherNd: gather_nd_rule(ctx); break;
    case Op::kScatter: scatter_rule(ctx); break;
    case Op::kResample: resample_rule(ctx); break;
    case Op::kRoiAlign:
      ctx.add_gradient(0, b.emit(Op::kRoiAlignGradient, {ctx.input(0), ctx.input(1), ctx.input(2), ctx.grad},
                                 ctx.node.attrs));
      break;
    default: return false;
  }
  return true;
}

}  // namespace hr::autodiff
