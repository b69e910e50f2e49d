// Losses, as they appear inside a model.
#include <span>
#include <string_view>

#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Value sum_of_all(Builder& b, Value x) {
  return b.reshape(b.reduce(ir::Reduction::kSum, x, axis_range(0, b.rank(x))), {});
}

// `log_probabilities` is [batch, classes, ...]. The labels and the classes' weights are inputs 1 and 2.
Value likelihood_loss(Builder& b, const NodeContext& node, Value log_probabilities) {
  const Shape& shape = b.shape(log_probabilities);
  const int64_t classes = shape[wrap_axis(1, std::ssize(shape))];
  Value labels = b.cast(node.input(1, joined({shape[0]}, part_of(shape, 2))), DType::kInt64);
  const auto* ignore_index = node.find<int64_t>("ignore_index");
  const Value is_ignored = ignore_index != nullptr ? b.equal(labels, b.integer(*ignore_index))
                                                   : b.filled(DType::kBool, b.shape(labels), 0);
  // An ignored label need not be a valid index.
  labels = b.select(is_ignored, b.integer(0), labels);

  const Value zero = b.scalar_like(log_probabilities, 0);
  const Value label_weights =
      node.has(2) ? b.gather(node.input(2, {classes}), labels, 0) : b.scalar_like(zero, 1);
  const Value weights = b.select(is_ignored, zero, label_weights);
  const Value picked =
      b.emit(Op::kGatherElements, {log_probabilities, b.expand(labels, 1)}, ir::AlongAxis{1});
  const Value unweighted = b.select(is_ignored, zero, b.unary(Op::kNeg, b.pick(picked, 1, 0)));
  const Value losses = b.mul(unweighted, weights);

  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Value total = sum_of_all(b, losses);
  return reduction == "sum" ? total : b.div(total, sum_of_all(b, weights));
}

Values lower_likelihood_loss(Builder& b, const NodeContext& node) {
  return {likelihood_loss(b, node, node.input(0))};
}

Values lower_cross_entropy(Builder& b, const NodeContext& node) {
  const Value scores = node.input(0);
  wrap_axis(1, b.rank(scores));  // Refuses a rank below 2.
  const Value log_probabilities =
      channels_first(b, b.emit(Op::kSoftmax, {channels_last(b, scores)}, ir::Softmax{.log = true}));
  return {likelihood_loss(b, node, log_probabilities), log_probabilities};
}

}  // namespace

std::span<const Lowering> loss_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "NegativeLogLikelihoodLoss",
       .since = 12,
       .code = lower_likelihood_loss,
       .inputs = {2, 3},
       .attributes = "ignore_index:int reduction:string"},
      {.op = "SoftmaxCrossEntropyLoss",
       .since = 12,
       .code = lower_cross_entropy,
       .inputs = {2, 3},
       .attributes = "ignore_index:int reduction:string",
       .outputs = 2},
  };
  return kTable;
}

}  // namespace hr::lower
