// Losses, as they appear inside a model.
#include "base/fail.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

Value likelihood_loss(Builder& b, const Call& call, Value logs) {
  const Shape& shape = b.shape(logs);
  const int64_t classes = shape[wrap_axis(1, b.rank(logs))];
  Value labels = b.cast(call.input(1, joined({shape[0]}, part_of(shape, 2))), DType::kInt64);
  const auto* ignored = call.find<int64_t>("ignore_index");
  const Value skips =
      ignored != nullptr ? b.equal(labels, b.integer(*ignored)) : b.filled(DType::kBool, b.shape(labels), 0);
  labels = b.select(skips, b.integer(0), labels);
  const auto unless_skipped = [&](Value x) { return b.select(skips, b.scalar_like(logs, 0), x); };
  const Value weights =
      unless_skipped(call.has(2) ? b.gather(call.input(2, {classes}), labels, 0) : b.scalar_like(logs, 1));
  const Value picked =
      b.pick(b.emit(Op::kGatherElements, {logs, b.expand(labels, 1)}, ir::AlongAxis{1}), 1, 0);
  const Value losses = b.mul(unless_skipped(b.unary(Op::kNeg, picked)), weights);
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](Value x) {
    return b.reshape(b.reduce(ir::Reduction::kSum, x, axis_range(0, b.rank(x))), {});
  };
  return reduction == "none"  ? losses
         : reduction == "sum" ? total(losses)
                              : b.div(total(losses), total(weights));
}

Values lower_likelihood_loss(Builder& b, const Call& call) {
  return {likelihood_loss(b, call, call.input(0))};
}

Values lower_cross_entropy(Builder& b, const Call& call) {
  wrap_axis(1, b.rank(call.input(0)));
  const Value logs =
      channels_first(b, b.emit(Op::kSoftmax, {channels_last(b, call.input(0))}, ir::Softmax{true}));
  return {likelihood_loss(b, call, logs), logs};
}

}  // namespace

std::span<const Lowering> loss_lowerings() {
  static constexpr Lowering kTable[] = {
      {"NegativeLogLikelihoodLoss", 12, lower_likelihood_loss, {2, 3}, "ignore_index:i reduction:s"},
      {"SoftmaxCrossEntropyLoss", 12, lower_cross_entropy, {2, 3}, "ignore_index:i reduction:s", 0, 2},
  };
  return kTable;
}

}  // namespace hr::lower
