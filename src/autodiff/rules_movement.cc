#include "autodiff/rules.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

using lower::joined, lower::part_of;

void slice_rule(const Site& s) {
  Builder& b = s.b;
  const auto& region = s.node.get<ir::Region>();
  const Shape& shape = b.shape(s.in(0));
  ir::Pads margins = {Shape(shape.size()), Shape(shape.size())};
  Value g = s.g;
  Axes cut;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t step = region.steps[axis];
    g = b.dilate(step < 0 ? b.reverse(g, {axis}) : g, axis, std::abs(step));
    const int64_t size = b.shape(g)[axis];
    margins.before[axis] = region.starts[axis] - (step < 0 ? size - 1 : 0);
    margins.after[axis] = shape[axis] - margins.before[axis] - size;
    if (size != shape[axis]) cut.push_back(axis);
  }
  if (cut.size() == 1) return s.terms[0]->add_part(cut[0], margins.before[cut[0]], g);
  s.give(0, b.pad(g, std::move(margins), s.number(0)));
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
  for (int64_t i = 0, start = 0; i < std::ssize(s.node.inputs); start += s.b.shape(s.in(i++))[axis])
    s.give(i, s.b.slice(s.g, axis, start, s.b.shape(s.in(i))[axis]));
}

Value add_at(Builder& b, const Shape& shape, Value indices, Value terms,
             int64_t axis = ir::Scatter::kByTuples) {
  return b.emit(Op::kScatter, {b.filled(b.dtype(terms), shape, 0), indices, terms},
                ir::Scatter{axis, Op::kAdd});
}

// The gradient of `x`, from that of its gathering.
Value ungather(Builder& b, Value x, Value indices, int64_t axis, Value g) {
  const Shape& shape = b.shape(x);
  const int64_t outer = product(shape, 0, axis), inner = product(shape, axis + 1, b.rank(x)),
                count = b.type(indices).size();
  const Value rows = b.transpose(b.reshape(g, {outer, count, inner}), {1, 0, 2});
  const Value sums = add_at(b, {shape[axis], outer, inner}, b.reshape(indices, {count, 1}), rows);
  return b.reshape(b.transpose(sums, {1, 0, 2}), shape);
}

// The batch axes become one more entry of each tuple.
void gather_nd_rule(const Site& s) {
  Builder& b = s.b;
  const Shape &shape = b.shape(s.in(0)), &tuples = b.shape(s.in(1));
  const int64_t batch = s.node.get<ir::AlongAxis>().axis, lines = product(shape, 0, batch),
                depth = tuples.back(), count = product(tuples, batch, std::ssize(tuples) - 1);
  const Value line = b.broadcast(lower::count_along(b, lines, 0, 3), {lines, count, 1});
  const Value indices = b.concat({line, b.reshape(b.cast(s.in(1), DType::kInt64), {lines, count, depth})}, 2);
  const Value terms = b.reshape(s.g, joined({lines, count}, part_of(shape, batch + depth)));
  s.give(0, b.reshape(add_at(b, joined({lines}, part_of(shape, batch)), indices, terms), shape));
}

void resample_rule(const Site& s) {
  Builder& b = s.b;
  const int64_t axis = s.node.get<ir::AlongAxis>().axis, rank = b.rank(s.g) + 1;
  const Value g = b.expand(s.g, axis + 1);
  const Value weights = b.reshape(s.in(2), joined(b.shape(s.in(2)), Shape(rank - axis - 2, 1)));
  if (s.wants(0)) s.give(0, ungather(b, s.in(0), s.in(1), axis, b.mul(g, weights)));
  if (!s.wants(2)) return;
  const Value terms = b.mul(g, b.gather(s.in(0), s.in(1), axis));
  const Axes others = joined(axis_range(0, axis), axis_range(axis + 2, rank));
  s.give(2, b.reshape(b.reduce(ir::Reduction::kSum, terms, others), b.shape(s.in(2))));
}

void scatter_rule(const Site& s) {
  Builder& b = s.b;
  const auto& [axis, combine] = s.node.get<ir::Scatter>();
  const Value x = s.in(0), updates = s.in(2);
  const auto picked = [&, axis = axis](Value from) {
    return axis == ir::Scatter::kByTuples ? b.emit(Op::kGatherNd, {from, s.in(1)}, ir::AlongAxis{0})
                                          : b.emit(Op::kGatherElements, {from, s.in(1)}, ir::AlongAxis{axis});
  };
  const auto scattered = [&, axis = axis](Value into, Value what, Op how) {
    return b.emit(Op::kScatter, {into, s.in(1), what}, ir::Scatter{axis, how});
  };
  const auto real = [&](Value flags) { return b.cast(flags, b.dtype(s.g)); };
  if (combine == Op::kAdd) return s.give(0, s.g), s.give(2, picked(s.g));
  if (combine == Op::kCast) {
    // Of several updates to one place, the last counts.
    const Value own = b.reshape(b.iota(DType::kInt64, b.type(updates).size()), b.shape(updates));
    const Value last = scattered(b.filled(DType::kInt64, b.shape(x), -1), own, Op::kCast);
    return s.give(0, s.where(s.is(last, -1), s.g)),
           s.give(2, s.where(b.equal(picked(last), own), picked(s.g)));
  }
  if (combine == Op::kMul) {
    const auto nonzero = [&](Value v) { return b.select(s.is(v, 0), s.number(1), v); };
    const Value all = b.mul(s.g, scattered(nonzero(x), nonzero(updates), Op::kMul)),
                zeros = scattered(real(s.is(x, 0)), real(s.is(updates, 0)), Op::kAdd);
    s.give(0, s.where(b.equal(zeros, real(s.is(x, 0))), b.div(all, nonzero(x))));
    return s.give(
        2, s.where(b.equal(picked(zeros), real(s.is(updates, 0))), b.div(picked(all), nonzero(updates))));
  }
  const Value stays = real(b.equal(x, s.y)), wins = real(b.equal(updates, picked(s.y)));
  const Value share = b.div(s.g, scattered(stays, wins, Op::kAdd));
  s.give(0, b.mul(share, stays)), s.give(2, b.mul(picked(share), wins));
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
    case Op::kGather: s.give(0, ungather(b, s.in(0), s.in(1), s.node.get<ir::AlongAxis>().axis, s.g)); break;
    case Op::kGatherElements:
      s.give(0, add_at(b, b.shape(s.in(0)), s.in(1), s.g, s.node.get<ir::AlongAxis>().axis));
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
