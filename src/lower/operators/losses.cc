// Losses, as they appear inside a model.
#include "base/fail.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Value likelihood_loss(Builder& b, const NodeContext& node, Value logs) {
  const Shape& shape = b.shape(logs);
  const int64_t classes = shape[wrap_axis(1, b.rank(logs))];
  Value labels = b.cast(node.input(1, joined({shape[0]}, part_of(shape, 2))), DType::kInt64);
  const auto* ignored = node.find<int64_t>("ignore_index");
  const Value skips =
      ignored != nullptr ? b.equal(labels, b.integer(*ignored)) : b.filled(DType::kBool, b.shape(labels), 0);
  labels = b.select(skips, b.integer(0), labels);
  const auto unless_skipped = [&](Value x) { return b.select(skips, b.scalar_like(logs, 0), x); };
  const Value weights =
      unless_skipped(node.has(2) ? b.gather(node.input(2, {classes}), labels, 0) : b.scalar_like(logs, 1));
  const Value picked =
      b.pick(b.emit(Op::kGatherElements, {logs, b.expand(labels, 1)}, ir::AlongAxis{1}), 1, 0);
  const Value losses = b.mul(unless_skipped(b.unary(Op::kNeg, picked)), weights);
  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](Value x) {
    return b.reshape(b.reduce(ir::Reduction::kSum, x, axis_range(0, b.rank(x))), {});
  };
  return reduction == "none"  ? losses
         : reduction == "sum" ? total(losses)
                              : b.div(total(losses), total(weights));
}

Values lower_likelihood_loss(Builder& b, const NodeContext& node) {
  return {likelihood_loss(b, node, node.input(0))};
}

Values lower_cross_entropy(Builder& b, const NodeContext& node) {
  wrap_axis(1, b.rank(node.input(0)));
  const Value logs =
      channels_first(b, b.emit(Op::kSoftmax, {channels_last(b, node.input(0))}, ir::Softmax{true}));
  return {likelihood_loss(b, node, logs), logs};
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
