#include "passes/attention/views.h"

#include <algorithm>
#include <utility>

#include "passes/magnitude.h"

namespace hr::ir {
namespace {

// A value as `scale` times a view of another.
struct ScaledView {
  Value base;
  Attention::View view;
  double scale = 1;
  // Each element along this axis of the view comes so many times in a row, as after an exporter's repeat_kv.
  int64_t repeats = 1;
  int64_t repeated_axis = 0;
};

ScaledView dense_view(const Rewriter& b, Value x) {
  return {x, Attention::View{b.shape(x), dense_strides(b.shape(x)), 0}};
}

// Strides that read `view` as if it were reshaped to `shape`, if there are any.
std::optional<Strides> strides_after_reshape(const Attention::View& view, const Shape& shape) {
  Strides strides(shape.size(), 1);
  // Going from the last axis, the view's axes are joined into a run of elements with one stride, until the
  // new axis can be cut from it.
  int64_t view_axis = std::ssize(view.shape);
  int64_t run = 1;
  int64_t stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (run % shape[axis] != 0) {
      --view_axis;
      if (view.shape[view_axis] == 1) continue;
      if (run > 1 && view.strides[view_axis] != stride * run) return std::nullopt;
      if (run == 1) stride = view.strides[view_axis];
      run *= view.shape[view_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

bool may_be_view(const Node& node) {
  if (node.op == Op::kSlice) return std::ranges::min(node.get<Region>().steps) > 0;
  return node.op == Op::kTranspose || node.op == Op::kReshape || node.op == Op::kBroadcast;
}

// Reshapes a view that has repeats, each of a run of `inner` elements.
std::optional<ScaledView> reshaped_with_repeats(ScaledView x, int64_t inner, Shape shape) {
  const int64_t rank = std::ssize(shape);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] % x.repeats != 0 || product(shape, axis + 1, rank) != inner) continue;
    shape[axis] /= x.repeats;
    const std::optional<Strides> strides = strides_after_reshape(x.view, shape);
    if (!strides) break;
    x.view.shape = shape;
    x.view.strides = *strides;
    x.repeated_axis = axis;
    return x;
  }
  return std::nullopt;
}

std::optional<ScaledView> reshaped_view(ScaledView x, const Shape& shape) {
  Attention::View& view = x.view;
  const int64_t rank = std::ssize(view.shape);
  if (x.repeats > 1) return reshaped_with_repeats(x, product(view.shape, x.repeated_axis + 1, rank), shape);
  if (const std::optional<Strides> strides = strides_after_reshape(view, shape)) {
    view.shape = shape;
    view.strides = *strides;
    return x;
  }
  // No stride can join a broadcast axis to the one before it.
  for (int64_t axis = rank - 1; axis > 0; --axis) {
    if (view.strides[axis] != 0 || view.shape[axis] == 1) continue;
    x.repeats = std::exchange(view.shape[axis], 1);
    return reshaped_with_repeats(x, product(view.shape, axis + 1, rank), shape);
  }
  return std::nullopt;
}

// The view of the result of `move`, given that of its operand.
std::optional<ScaledView> view_after(const Node& move, ScaledView x) {
  if (move.op == Op::kReshape) return reshaped_view(x, move.type.shape);
  Attention::View& view = x.view;
  if (move.op == Op::kTranspose) {
    const Axes& order = move.get<Permutation>().axes;
    view.shape = permute(view.shape, order);
    view.strides = permute(view.strides, order);
    if (x.repeats > 1) x.repeated_axis = inverse(order)[x.repeated_axis];
    return x;
  }
  if (x.repeats > 1) return std::nullopt;
  if (move.op == Op::kBroadcast) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = 0;
    }
    view.strides.insert(view.strides.begin(), move.type.shape.size() - view.shape.size(), 0);
  } else {
    const auto& region = move.get<Region>();
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      view.offset += region.starts[axis] * view.strides[axis];
      view.strides[axis] *= region.steps[axis];
    }
  }
  view.shape = move.type.shape;
  return x;
}

// Follows `x` back through moves and factors, as far as strides can stand for them.
ScaledView look_through(const Rewriter& b, Value x, int depth = 0) {
  constexpr int kDeepest = 12;
  const Node& node = b.node(x);
  if (node.is_constant || depth > kDeepest) return dense_view(b, x);
  const std::optional<ScaledValue> scaled = split_factor(b, x);
  if (scaled && b.used_once(x)) {
    ScaledView found = look_through(b, scaled->value, depth + 1);
    found.scale *= scaled->factor;
    return found;
  }
  if (!may_be_view(node)) return dense_view(b, x);
  return view_after(node, look_through(b, node.inputs[0], depth + 1)).value_or(dense_view(b, x));
}

// Keys and values may have fewer heads than the queries, but both must have the same number.
void share_heads(const Rewriter& b, const Values& operands, ScaledView& k, ScaledView& v) {
  const int64_t head_axis = b.rank(operands[0]) - 3;
  const auto repeats_heads = [&](const ScaledView& x) { return x.repeated_axis == head_axis; };
  if (k.repeats != v.repeats || !repeats_heads(k) || !repeats_heads(v)) {
    if (k.repeats > 1) k = dense_view(b, operands[1]);
    if (v.repeats > 1) v = dense_view(b, operands[2]);
  }
  if (head_axis < 0 || k.view.strides[head_axis] != 0 || v.view.strides[head_axis] != 0) return;
  k.view.shape[head_axis] = 1;
  v.view.shape[head_axis] = 1;
}

}  // namespace

std::optional<ScaledValue> split_factor(const Rewriter& b, Value x) {
  const Node& node = b.node(x);
  if ((node.op != Op::kMul && node.op != Op::kDiv) || node.is_constant) return std::nullopt;
  for (const size_t i : {1, 0}) {
    const std::optional<double> number = b.number(node.inputs[i]);
    if (!number || (i == 0 && node.op == Op::kDiv) || b.type(node.inputs[1 - i]) != node.type) continue;
    const double factor = node.op == Op::kMul ? *number : 1 / *number;
    // A factor that shrinks is applied later, so the product must have room for its reciprocal too.
    if (is_moderate(factor) && is_moderate(1 / factor)) return ScaledValue{node.inputs[1 - i], factor};
  }
  return std::nullopt;
}

void read_in_place(const Rewriter& b, Values& operands, Attention& attrs) {
  ScaledView q = look_through(b, operands[0]);
  ScaledView k = look_through(b, operands[1]);
  ScaledView v = look_through(b, operands[2]);
  // The kernels read along the rows of queries and values, and have no scale for the result.
  if (q.view.strides.back() != 1 || q.repeats > 1) q = dense_view(b, operands[0]);
  if (v.view.strides.back() != 1 || v.scale != 1) v = dense_view(b, operands[2]);
  share_heads(b, operands, k, v);
  operands[0] = q.base;
  operands[1] = k.base;
  operands[2] = v.base;
  attrs.q = q.view;
  attrs.k = k.view;
  attrs.v = v.view;
  attrs.scale = static_cast<float>(attrs.scale * q.scale * k.scale);
}

}  // namespace hr::ir
