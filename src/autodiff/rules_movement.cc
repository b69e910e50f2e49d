// The gradients of operations that only pick or place elements.
#include <cstdlib>
#include <utility>

#include "autodiff/rules.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

using lower::joined;
using lower::part_of;

void slice_rule(const Site& s) {
  Builder& b = s.b;
  const auto& region = s.node.get<ir::Region>();
  const Shape& shape = b.shape(s.in(0));
  ir::Pads margins = {Shape(shape.size()), Shape(shape.size())};
  Value g = s.g;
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
    s.terms[0]->add_part(cut_axes[0], margins.before[cut_axes[0]], g);
  } else {
    s.give(0, b.pad(g, std::move(margins), s.number(0)));
  }
}

void pad_rule(const Site& s) {
  Builder& b = s.b;
  const auto& margins = s.node.get<ir::Pads>();
  const Shape& shape = b.shape(s.in(0));
  s.give(0, b.slice(s.g, {margins.before, Shape(shape.size(), 1), shape}));
  if (!s.wants(1)) return;
  const Value outside = b.pad(b.filled(b.dtype(s.g), shape, 0), margins, s.number(1));
  const Value sum = b.reduce(ir::Reduction::kSum, b.mul(s.g, outside), axis_range(0, b.rank(s.g)));
  s.give(1, b.reshape(sum, b.shape(s.in(1))));
}

void concat_rule(const Site& s) {
  const int64_t axis = s.node.get<ir::AlongAxis>().axis;
  int64_t start = 0;
  for (size_t i = 0; i < s.node.inputs.size(); ++i) {
    const int64_t size = s.b.shape(s.in(i))[axis];
    s.give(i, s.b.slice(s.g, axis, start, size));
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
void gather_nd_rule(const Site& s) {
  Builder& b = s.b;
  const Shape& shape = b.shape(s.in(0));
  const Shape& index_shape = b.shape(s.in(1));
  const int64_t batch_axes = s.node.get<ir::AlongAxis>().axis;
  const int64_t batch = product(shape, 0, batch_axes);
  const int64_t tuple_size = index_shape.back();
  const int64_t tuple_count = product(index_shape, batch_axes, std::ssize(index_shape) - 1);

  const Value batch_index = b.broadcast(lower::count_along(b, batch, 0, 3), {batch, tuple_count, 1});
  const Value tuples = b.reshape(b.cast(s.in(1), DType::kInt64), {batch, tuple_count, tuple_size});
  const Value indices = b.concat({batch_index, tuples}, 2);
  const Value terms = b.reshape(s.g, joined({batch, tuple_count}, part_of(shape, batch_axes + tuple_size)));
  const Value sums = scatter_add(b, joined({batch}, part_of(shape, batch_axes)), indices, terms);
  s.give(0, b.reshape(sums, shape));
}

void resample_rule(const Site& s) {
  Builder& b = s.b;
  const int64_t axis = s.node.get<ir::AlongAxis>().axis;
  const int64_t rank = b.rank(s.g) + 1;
  const Value g = b.expand(s.g, axis + 1);
  const Value weights = b.reshape(s.in(2), joined(b.shape(s.in(2)), Shape(rank - axis - 2, 1)));
  if (s.wants(0)) s.give(0, gather_gradient(b, s.in(0), s.in(1), axis, b.mul(g, weights)));
  if (!s.wants(2)) return;
  const Value terms = b.mul(g, b.gather(s.in(0), s.in(1), axis));
  const Axes others = joined(axis_range(0, axis), axis_range(axis + 2, rank));
  s.give(2, b.reshape(b.reduce(ir::Reduction::kSum, terms, others), b.shape(s.in(2))));
}

// The elements of `from` at the places that the scatter writes to.
Value gather_scattered(const Site& s, Value from) {
  const int64_t axis = s.node.get<ir::Scatter>().axis;
  if (axis == ir::Scatter::kByTuples) return s.b.emit(Op::kGatherNd, {from, s.in(1)}, ir::AlongAxis{0});
  return s.b.emit(Op::kGatherElements, {from, s.in(1)}, ir::AlongAxis{axis});
}

// Another scatter, to the same places.
Value scatter_alike(const Site& s, Value into, Value updates, Op combine) {
  const int64_t axis = s.node.get<ir::Scatter>().axis;
  return s.b.emit(Op::kScatter, {into, s.in(1), updates}, ir::Scatter{axis, combine});
}

// Of several updates to one place, the last counts.
void scatter_replace_rule(const Site& s) {
  Builder& b = s.b;
  constexpr int kNoUpdate = -1;
  const ir::Type& updates = b.type(s.in(2));
  const Value numbers = b.reshape(b.iota(DType::kInt64, updates.size()), updates.shape);
  const Value untouched = b.filled(DType::kInt64, b.shape(s.in(0)), kNoUpdate);
  const Value last_update = scatter_alike(s, untouched, numbers, Op::kCast);
  s.give(0, s.where(s.is(last_update, kNoUpdate), s.g));
  const Value is_last = b.equal(gather_scattered(s, last_update), numbers);
  s.give(2, s.where(is_last, gather_scattered(s, s.g)));
}

// Each factor gets the product of the others, which is 0 if there is a zero among them.
void scatter_multiply_rule(const Site& s) {
  Builder& b = s.b;
  const auto zero_flags = [&](Value x) { return b.cast(s.is(x, 0), b.dtype(s.g)); };
  const auto ones_for_zeros = [&](Value x) { return b.select(s.is(x, 0), s.number(1), x); };
  const Value x_zeros = zero_flags(s.in(0));
  const Value x_factors = ones_for_zeros(s.in(0));
  const Value update_zeros = zero_flags(s.in(2));
  const Value update_factors = ones_for_zeros(s.in(2));

  const Value products = b.mul(s.g, scatter_alike(s, x_factors, update_factors, Op::kMul));
  const Value zero_counts = scatter_alike(s, x_zeros, update_zeros, Op::kAdd);
  s.give(0, s.where(b.equal(zero_counts, x_zeros), b.div(products, x_factors)));
  const Value has_no_other_zero = b.equal(gather_scattered(s, zero_counts), update_zeros);
  s.give(2, s.where(has_no_other_zero, b.div(gather_scattered(s, products), update_factors)));
}

// All that equal the minimum or maximum share its gradient.
void scatter_extreme_rule(const Site& s) {
  Builder& b = s.b;
  const auto equal_flags = [&](Value p, Value q) { return b.cast(b.equal(p, q), b.dtype(s.g)); };
  const Value x_flags = equal_flags(s.in(0), s.y);
  const Value update_flags = equal_flags(s.in(2), gather_scattered(s, s.y));
  const Value share = b.div(s.g, scatter_alike(s, x_flags, update_flags, Op::kAdd));
  s.give(0, b.mul(share, x_flags));
  s.give(2, b.mul(gather_scattered(s, share), update_flags));
}

void scatter_rule(const Site& s) {
  switch (s.node.get<ir::Scatter>().combine) {
    case Op::kAdd:
      s.give(0, s.g);
      s.give(2, gather_scattered(s, s.g));
      break;
    case Op::kCast: scatter_replace_rule(s); break;
    case Op::kMul: scatter_multiply_rule(s); break;
    default: scatter_extreme_rule(s);
  }
}

}  // namespace

bool movement_rule(const Site& s) {
  Builder& b = s.b;
  switch (s.node.op) {
    case Op::kReshape: s.give(0, b.reshape(s.g, b.shape(s.in(0)))); break;
    case Op::kBroadcast: s.give(0, s.g); break;
    case Op::kTranspose: s.give(0, b.transpose(s.g, inverse(s.node.get<ir::Permutation>().axes))); break;
    case Op::kSlice: slice_rule(s); break;
    case Op::kPad: pad_rule(s); break;
    case Op::kConcat: concat_rule(s); break;
    case Op::kGather:
      s.give(0, gather_gradient(b, s.in(0), s.in(1), s.node.get<ir::AlongAxis>().axis, s.g));
      break;
    case Op::kGatherElements:
      s.give(0, scatter_add(b, b.shape(s.in(0)), s.in(1), s.g, s.node.get<ir::AlongAxis>().axis));
      break;
    case Op::kGatherNd: gather_nd_rule(s); break;
    case Op::kScatter: scatter_rule(s); break;
    case Op::kResample: resample_rule(s); break;
    case Op::kRoiAlign:
      s.give(0, b.emit(Op::kRoiAlignGradient, {s.in(0), s.in(1), s.in(2), s.g}, s.node.attrs));
      break;
    default: return false;
  }
  return true;
}

}  // namespace hr::autodiff
