#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// A value as `scale` times a view of another.
struct ScaledView {
  Value base;
  Attention::View view;
  double scale = 1;
};

ScaledView dense_view(const Rewriter& b, Value x) {
  return {x, Attention::View{b.shape(x), dense_strides(b.shape(x)), 0}};
}

struct ScaledValue {
  Value value;
  double factor;
};

// Takes apart a product or a quotient with a number.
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

// The view of the result of `move`, given that of its operand.
std::optional<Attention::View> view_after(const Node& move, Attention::View view) {
  if (move.op == Op::kReshape) {
    const std::optional<Strides> strides = strides_after_reshape(view, move.type.shape);
    if (!strides) return std::nullopt;
    view.strides = *strides;
  } else if (move.op == Op::kTranspose) {
    view.strides = permute(view.strides, move.get<Permutation>().axes);
  } else if (move.op == Op::kBroadcast) {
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
  return view;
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
  const ScaledView found = look_through(b, node.inputs[0], depth + 1);
  const std::optional<Attention::View> view = view_after(node, found.view);
  return view ? ScaledView{found.base, *view, found.scale} : dense_view(b, x);
}

// The kernel reads along the rows of queries and values.
ScaledView view_with_dense_rows(const Rewriter& b, Value x) {
  const ScaledView found = look_through(b, x);
  return found.view.strides.back() == 1 ? found : dense_view(b, x);
}

/// A kAdd or a kSelect between the product and the softmax.
struct ScoreChange {
  const Node* node;
  /// The operand by which the scores come in.
  size_t operand;
};

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  std::vector<ScoreChange> changes = {};
};

std::optional<Scores> find_scores(const Rewriter& b, Value x, int depth = 0) {
  const Node& node = b.node(x);
  constexpr int kDeepest = 6;
  if (!b.used_once(x) || depth > kDeepest) return std::nullopt;
  if (node.op == Op::kMatMul) {
    const bool is_plain = node.inputs.size() == 2 && node.epilogue()->is_linear();
    return is_plain ? std::optional(Scores{&node}) : std::nullopt;
  }
  if (const std::optional<ScaledValue> scaled = split_factor(b, x)) {
    std::optional<Scores> found = find_scores(b, scaled->value, depth + 1);
    if (!found || !found->changes.empty()) return std::nullopt;
    found->scale *= scaled->factor;
    return found;
  }
  if (node.op != Op::kAdd && node.op != Op::kSelect) return std::nullopt;
  for (size_t i = node.op == Op::kSelect ? 1 : 0; i < node.inputs.size(); ++i) {
    if (b.type(node.inputs[i]) != node.type) continue;
    std::optional<Scores> found = find_scores(b, node.inputs[i], depth + 1);
    if (!found) continue;
    found->changes.push_back({&node, i});
    return found;
  }
  return std::nullopt;
}

// The bias is what the changes make of a score of 0. The mask says where no kSelect drops the score.
Values bias_and_mask(Rewriter& b, const Scores& scores) {
  Value bias;
  Value mask;
  for (const auto& [node, operand] : scores.changes) {
    if (node->op == Op::kAdd) {
      const Value term = node->inputs[1 - operand];
      bias = bias ? b.add(bias, term) : term;
      continue;
    }
    Values inputs = node->inputs;
    inputs[operand] = bias ? bias : b.scalar(DType::kFloat32, 0);
    bias = inputs[1] == inputs[2] ? inputs[1] : b.emit(Op::kSelect, inputs);
    const Value kept = operand == 1 ? inputs[0] : b.logical_not(inputs[0]);
    mask = mask ? b.min(mask, kept) : kept;
  }
  if (mask) return {bias, mask};
  return bias ? Values{bias} : Values{};
}

// PyTorch writes Where(IsNaN(p), 0, p) after the softmax.
Value without_nan_guard(const Rewriter& b, Value weights) {
  const Pattern p = Pattern::variable(0);
  static const auto& guard =
      *new Pattern(Op::kSelect, {Pattern(Op::kEqual, {Pattern(Op::kEqual, {p, p}), 0}), 0, p});
  const auto bound = b.node(weights).op == Op::kSelect ? guard.match(b, b.node(weights)) : std::nullopt;
  return bound && b.use_count((*bound)[0]) == 3 ? (*bound)[0] : weights;
}

// `node` is the product with the values.
Replacement recognise_attention(Rewriter& b, const Node& node) {
  if (!b.used_once(node.inputs[0]) || node.inputs.size() != 2 || !node.epilogue()->is_linear())
    return std::nullopt;
  const Value weights = without_nan_guard(b, node.inputs[0]);
  const Node* softmax = b.made_by(Op::kSoftmax, weights);
  if (softmax == nullptr || softmax->get<Softmax>().log) return std::nullopt;
  const std::optional<Scores> scores = find_scores(b, softmax->inputs[0]);
  if (!scores) return std::nullopt;
  const Value queries = scores->product->inputs[0];
  const Value keys = scores->product->inputs[1];
  const Value values = node.inputs[1];
  // Constant keys or values are better packed once.
  if (b.is_constant(keys) || b.is_constant(values)) return std::nullopt;
  const auto with_batch = [&](Value x) {
    Shape shape = node.type.shape;
    std::copy(b.shape(x).end() - 2, b.shape(x).end(), shape.end() - 2);
    return b.broadcast(x, shape);
  };
  const ScaledView q = view_with_dense_rows(b, queries);
  const ScaledView k = look_through(b, with_batch(keys));
  const Value batched_values = with_batch(values);
  ScaledView v = view_with_dense_rows(b, batched_values);
  // The attention has a scale for its scores, but none for its result.
  if (v.scale != 1) v = dense_view(b, batched_values);

  Values operands = {q.base, k.base, v.base};
  for (const Value each : bias_and_mask(b, *scores))
    operands.push_back(b.broadcast(each, broadcast_shapes(b.shape(each), {b.shape(keys).back()})));
  return b.emit(Op::kAttention, operands,
                Attention{.q = q.view,
                          .k = k.view,
                          .v = v.view,
                          .scale = static_cast<float>(scores->scale * q.scale * k.scale),
                          .zeroes_nans = weights != node.inputs[0],
                          .order = axis_range(0, node.type.rank())});
}

Replacement absorb_transpose(Rewriter& b, const Node& node) {
  const Node* attention = b.made_by(Op::kAttention, node.inputs[0]);
  const Axes& order = node.get<Permutation>().axes;
  if (attention == nullptr || !b.used_once(node.inputs[0]) || order.back() != node.type.rank() - 1)
    return std::nullopt;
  Attention attrs = attention->get<Attention>();
  attrs.order = permute(attrs.order, order);
  b.set_origin(attention->origin);
  return b.emit(Op::kAttention, attention->inputs, std::move(attrs));
}

}  // namespace

Program fuse_attention(Program program) {
  if (std::ranges::count(program.nodes, Op::kSoftmax, &Node::op) == 0) return program;
  return rewrite(std::move(program), [](Rewriter& b, const Node& node) -> Replacement {
    if (node.type.dtype != DType::kFloat32 || node.type.size() == 0) return std::nullopt;
    if (node.op == Op::kMatMul) return recognise_attention(b, node);
    return node.op == Op::kTranspose ? absorb_transpose(b, node) : std::nullopt;
  });
}

}  // namespace hr::ir
