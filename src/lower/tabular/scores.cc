#include "lower/tabular/scores.h"

#include <numbers>
#include <string_view>

#include "base/fail.h"

namespace hr::lower {
namespace {

// By Winitzki's approximation of the inverse error function, which the standard's own evaluator uses too.
Value probit(Builder& b, Value p) {
  constexpr double kA = 0.147;
  const Value x = b.add(b.mul(p, 2), -1);
  const Value log = b.unary(Op::kLog, b.mul(b.sub(b.scalar_like(x, 1), x), b.add(x, 1)));
  const Value v = b.add(b.mul(log, 0.5), 2 / (std::numbers::pi * kA));
  const Value root = b.unary(Op::kSqrt, b.sub(b.mul(v, v), b.div(log, kA)));
  const Value magnitude = b.mul(b.unary(Op::kSqrt, b.sub(root, v)), std::numbers::sqrt2);
  return b.mul(b.unary(Op::kSign, x), magnitude);
}

Value softmax_without_zeros(Builder& b, Value scores) {
  const Value is_zero = b.less_equal(b.unary(Op::kAbs, scores), b.scalar_like(scores, 1e-7));
  const Value powers = b.unary(Op::kExp, b.sub(scores, b.reduce(ir::Reduction::kMax, scores, {1})));
  const Value kept = b.select(is_zero, b.scalar_like(scores, 0), powers);
  return b.div(kept, b.reduce(ir::Reduction::kSum, kept, {1}));
}

Value labels_at(Builder& b, Value column, const ir::Literal& labels) {
  return b.gather(b.constant(labels), b.reshape(column, {b.shape(column)[0]}), 0);
}

}  // namespace

PostTransform post_transform_of(const NodeView& node) {
  const std::string_view name =
      node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (name == "SOFTMAX") return PostTransform::kSoftmax;
  if (name == "LOGISTIC") return PostTransform::kLogistic;
  if (name == "SOFTMAX_ZERO") return PostTransform::kSoftmaxZero;
  return name == "PROBIT" ? PostTransform::kProbit : PostTransform::kNone;
}

Value rows_of_features(Builder& b, const NodeContext& node, DType dtype) {
  const Value x = b.cast(node.input(0), dtype);
  if (b.rank(x) == 1) return b.expand(x, 0);
  if (b.rank(x) != 2) fail<ShapeError>("it needs rows of features, but got shape ", b.shape(x));
  return x;
}

Value transform_scores(Builder& b, Value scores, PostTransform transform) {
  if (transform == PostTransform::kProbit) return probit(b, scores);
  if (transform == PostTransform::kNone || b.shape(scores)[1] == 1) return scores;
  if (transform == PostTransform::kLogistic) return b.unary(Op::kSigmoid, scores);
  if (transform == PostTransform::kSoftmaxZero) return softmax_without_zeros(b, scores);
  return b.emit(Op::kSoftmax, {scores}, ir::Softmax{});
}

Value scores_of_two_classes(Builder& b, Value score, PostTransform transform, bool is_probability) {
  const bool is_logistic = transform == PostTransform::kLogistic;
  const bool adds_up_to_one = is_probability && !is_logistic;
  const Value other = adds_up_to_one ? b.sub(b.scalar_like(score, 1), score) : b.unary(Op::kNeg, score);
  const Value both = b.concat({other, score}, 1);
  return is_logistic || transform == PostTransform::kProbit ? transform_scores(b, both, transform) : both;
}

Value label_of_greatest(Builder& b, Value scores, const ir::Literal& labels) {
  const ir::ArgMax first_greatest = {.axis = 1, .smallest = false, .last_of_equals = false};
  return labels_at(b, b.emit(Op::kArgMax, {scores}, first_greatest), labels);
}

Value label_of_two(Builder& b, Value score, double threshold, const ir::Literal& labels) {
  return labels_at(b, b.cast(b.less(b.scalar_like(score, threshold), score), DType::kInt32), labels);
}

}  // namespace hr::lower
