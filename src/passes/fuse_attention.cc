#include <algorithm>

#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// A value as `scale` times a view of another.
struct Strided {
  Value base;
  Attention::View view;
  double scale = 1;
};

Strided as_it_is(const Rewriter& b, Value x) {
  return {x, Attention::View{b.shape(x), dense_strides(b.shape(x)), 0}};
}

// The other operand of a product or quotient with a number, whose factor goes into `scale`.
Value unscaled(const Rewriter& b, Value x, double& scale) {
  const Node& node = b.node(x);
  if ((node.op != Op::kMul && node.op != Op::kDiv) || node.is_constant) return {};
  for (const size_t i : {1, 0}) {
    const std::optional<double> number = b.number(node.inputs[i]);
    if (!number || (i == 0 && node.op == Op::kDiv) || b.type(node.inputs[1 - i]) != node.type) continue;
    const double factor = node.op == Op::kMul ? *number : 1 / *number;
    // A factor that shrinks is applied later, so the product must have room for its reciprocal too.
    if (!is_moderate(factor) || !is_moderate(1 / factor)) continue;
    scale *= factor;
    return node.inputs[1 - i];
  }
  return {};
}

// Strides that read `view` in the order of `shape`, if there are any.
std::optional<Strides> restrided(const Attention::View& view, const Shape& shape) {
  Strides strides(shape.size(), 1);
  int64_t from = std::ssize(view.shape), left = 1, stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      if (view.shape[--from] == 1) continue;
      if (left > 1 && view.strides[from] != stride * left) return std::nullopt;
      if (left == 1) stride = view.strides[from];
      left *= view.shape[from];
    }
    strides[axis] = stride;
    stride *= shape[axis], left /= shape[axis];
  }
  return strides;
}

Strided look_through(const Rewriter& b, Value x, int depth = 0) {
  const Node& node = b.node(x);
  if (node.is_constant || depth > 12) return as_it_is(b, x);
  double factor = 1;
  if (const Value inner = b.used_once(x) ? unscaled(b, x, factor) : Value()) {
    Strided found = look_through(b, inner, depth + 1);
    found.scale *= factor;
    return found;
  }
  const auto* region = std::get_if<Region>(&node.attrs);
  const bool is_forward_slice = region != nullptr && std::ranges::min(region->steps) > 0;
  if (node.op != Op::kTranspose && node.op != Op::kReshape && node.op != Op::kBroadcast && !is_forward_slice)
    return as_it_is(b, x);

  Strided found = look_through(b, node.inputs[0], depth + 1);
  Attention::View& view = found.view;
  if (node.op == Op::kReshape) {
    const std::optional<Strides> strides = restrided(view, node.type.shape);
    if (!strides) return as_it_is(b, x);
    view.strides = *strides;
  } else if (node.op == Op::kTranspose) {
    view.strides = permute(view.strides, node.get<Permutation>().axes);
  } else if (node.op == Op::kBroadcast) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      view.strides[axis] *= view.shape[axis] == 1 ? 0 : 1;
    view.strides.insert(view.strides.begin(), node.type.shape.size() - view.shape.size(), 0);
  } else {
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      view.offset += region->starts[axis] * view.strides[axis], view.strides[axis] *= region->steps[axis];
  }
  view.shape = node.type.shape;
  return found;
}

// The kernel reads along the rows of queries and values.
Strided in_rows(const Rewriter& b, Value x, bool may_scale) {
  const Strided found = look_through(b, x);
  return found.view.strides.back() == 1 && (may_scale || found.scale == 1) ? found : as_it_is(b, x);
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
  if (!b.used_once(x) || depth > 6) return std::nullopt;
  if (node.op == Op::kMatMul) {
    const bool is_plain = node.inputs.size() == 2 && node.epilogue()->is_linear();
    return is_plain ? std::optional(Scores{&node}) : std::nullopt;
  }
  double factor = 1;
  if (const Value inner = unscaled(b, x, factor)) {
    std::optional<Scores> found = find_scores(b, inner, depth + 1);
    if (!found || !found->changes.empty()) return std::nullopt;
    found->scale *= factor;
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
  Value bias, mask;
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

Replacement fuse(Rewriter& b, const Node& node) {
  if (!b.used_once(node.inputs[0]) || node.inputs.size() != 2 || !node.epilogue()->is_linear())
    return std::nullopt;
  const Value weights = without_nan_guard(b, node.inputs[0]);
  const Node* softmax = b.made_by(Op::kSoftmax, weights);
  if (softmax == nullptr || softmax->get<Softmax>().log) return std::nullopt;
  const std::optional<Scores> scores = find_scores(b, softmax->inputs[0]);
  if (!scores) return std::nullopt;
  const Value queries = scores->product->inputs[0], keys = scores->product->inputs[1],
              values = node.inputs[1];
  // Constant keys or values are better packed once.
  if (b.is_constant(keys) || b.is_constant(values)) return std::nullopt;
  const auto with_batch = [&](Value x) {
    Shape shape = node.type.shape;
    std::copy(b.shape(x).end() - 2, b.shape(x).end(), shape.end() - 2);
    return b.broadcast(x, shape);
  };
  const Strided q = in_rows(b, queries, true), k = look_through(b, with_batch(keys)),
                v = in_rows(b, with_batch(values), false);
  Values operands = {q.base, k.base, v.base};
  for (const Value each : bias_and_mask(b, *scores))
    operands.push_back(b.broadcast(each, broadcast_shapes(b.shape(each), {b.shape(keys).back()})));
  return b.emit(Op::kAttention, operands,
                Attention{q.view, k.view, v.view, static_cast<float>(scores->scale * q.scale * k.scale),
                          weights != node.inputs[0], axis_range(0, node.type.rank())});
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
    return node.op == Op::kMatMul      ? fuse(b, node)
           : node.op == Op::kTranspose ? absorb_transpose(b, node)
                                       : std::nullopt;
  });
}

}  // namespace hr::ir
