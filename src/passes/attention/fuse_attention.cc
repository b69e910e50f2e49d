#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "passes/attention/regions.h"
#include "passes/attention/views.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

/// A kAdd or a kSelect between the product and the softmax.
struct ScoreChange {
  const Node* node;
  /// The operand by which the scores come in.
  size_t operand;
};

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  /// The factor after a tanh, or 0 if there is no tanh.
  double cap = 0;
  std::vector<ScoreChange> changes = {};
};

std::optional<Scores> find_scores(const Rewriter& b, Value x, int depth = 0) {
  const Node& node = b.node(x);
  constexpr int kDeepest = 9;
  if (!b.used_once(x) || depth > kDeepest) return std::nullopt;
  if (node.op == Op::kMatMul) {
    const bool is_plain = node.inputs.size() == 2 && node.epilogue()->is_linear();
    return is_plain ? std::optional(Scores{&node}) : std::nullopt;
  }
  if (const std::optional<ScaledValue> scaled = split_factor(b, x)) {
    std::optional<Scores> found = find_scores(b, scaled->value, depth + 1);
    if (!found || !found->changes.empty()) return std::nullopt;
    double& factor = found->cap != 0 ? found->cap : found->scale;
    factor *= scaled->factor;
    return found;
  }
  if (node.op == Op::kTanh) {
    std::optional<Scores> found = find_scores(b, node.inputs[0], depth + 1);
    if (!found || !found->changes.empty() || found->cap != 0) return std::nullopt;
    found->cap = 1;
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

// A model in half precision takes its softmax in float32, and rounds the weights.
Value without_rounding(const Rewriter& b, Value weights) {
  const Node* widening = b.made_by(Op::kCast, weights);
  if (widening == nullptr || !is_half(b.dtype(widening->inputs[0])) || !b.used_once(widening->inputs[0]))
    return weights;
  const Node* rounding = b.made_by(Op::kCast, widening->inputs[0]);
  if (rounding == nullptr || b.dtype(rounding->inputs[0]) != DType::kFloat32) return weights;
  return b.used_once(rounding->inputs[0]) ? rounding->inputs[0] : weights;
}

// Appends them to `operands`.
void add_bias_and_mask(Rewriter& b, const Scores& scores, Values& operands, Attention& attrs) {
  // For fewer queries, a row for each is no more than a row for each region.
  constexpr int64_t kFewQueries = int64_t{1} << Attention::kMaxBorders;
  const Shape& shape = scores.product->type.shape;
  Values added = bias_and_mask(b, scores);
  const size_t count = added.size();
  attrs.has_bias = count > 0;
  attrs.has_mask = count > 1;
  if (std::optional<Values> tables = shape.end()[-2] > kFewQueries ? by_regions(b, added) : std::nullopt) {
    added = std::move(*tables);
    attrs.borders = Attention::kRegions;
  }
  for (size_t i = 0; i < count; ++i)
    added[i] = b.broadcast(added[i], broadcast_shapes(b.shape(added[i]), {shape.back()}));
  operands.insert(operands.end(), added.begin(), added.end());
}

// `node` is the product with the values.
Replacement recognise_attention(Rewriter& b, const Node& node) {
  if (!b.used_once(node.inputs[0]) || node.inputs.size() != 2 || !node.epilogue()->is_linear())
    return std::nullopt;
  const Value guarded = without_rounding(b, node.inputs[0]);
  const Value weights = without_nan_guard(b, guarded);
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
  Values operands = {queries, with_batch(keys), with_batch(values)};
  Attention attrs = {.scale = static_cast<float>(scores->scale),
                     .cap = static_cast<float>(scores->cap),
                     .zeroes = weights != guarded ? Attention::kNanWeights : Attention::kNothing,
                     .order = axis_range(0, node.type.rank())};
  read_in_place(b, operands, attrs);
  add_bias_and_mask(b, *scores, operands, attrs);
  return b.emit(Op::kAttention, std::move(operands), std::move(attrs));
}

// Lowering makes an attention whose views are its operands as they stand.
Replacement absorb_moves(Rewriter& b, const Node& node) {
  Attention attrs = node.get<Attention>();
  for (size_t i = 0; const Attention::View* view : {&attrs.q, &attrs.k, &attrs.v}) {
    if (view->shape != b.shape(node.inputs[i]) || view->strides != dense_strides(view->shape))
      return std::nullopt;
    ++i;
  }
  Values operands = node.inputs;
  read_in_place(b, operands, attrs);
  return b.emit(Op::kAttention, std::move(operands), std::move(attrs));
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
  const auto may_attend = [](const Node& node) {
    return node.op == Op::kSoftmax || node.op == Op::kAttention;
  };
  if (std::ranges::none_of(program.nodes, may_attend)) return program;
  program = rewrite(std::move(program), [](Rewriter& b, const Node& node) -> Replacement {
    if (node.type.dtype != DType::kFloat32 || node.type.size() == 0) return std::nullopt;
    if (node.op == Op::kMatMul) return recognise_attention(b, node);
    if (node.op == Op::kAttention) return absorb_moves(b, node);
    return node.op == Op::kTranspose ? absorb_transpose(b, node) : std::nullopt;
  });
  // Layers that share a mask have each made their own tables of it.
  const auto has_regions = [](const Node& node) {
    return node.op == Op::kAttention && node.get<Attention>().borders == Attention::kRegions;
  };
  if (std::ranges::none_of(program.nodes, has_regions)) return program;
  return merge_common_subexpressions(std::move(program));
}

}  // namespace hr::ir
