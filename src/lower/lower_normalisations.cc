#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_batch_normalization(Builder& b, const Call& call) {
  if (call.flag("training_mode"))
    fail<ModelError>("it is in training mode; export the model in evaluation mode");
  const Value x = call.input(0);
  const Shape& shape = b.shape(x);
  // With spatial=0, each element of a sample has its own statistics.
  Shape per_channel(shape.begin() + (shape.empty() ? 0 : 1), shape.end());
  for (size_t axis = 1; axis < per_channel.size() && call.flag("spatial", true); ++axis)
    per_channel[axis] = 1;
  const auto parameter = [&](size_t i) {
    if (b.type(call.input(i)).size() != product(per_channel)) {
      fail<ShapeError>("parameters of shape ", b.shape(call.input(i)), " do not fit the channels of shape ",
                       shape);
    }
    return b.cast(b.reshape(call.input(i), per_channel), b.dtype(x));
  };
  const Value scale =
      b.div(parameter(1), b.unary(Op::kSqrt, b.add(parameter(4), call.number("epsilon", 1e-5))));
  return {b.add(b.mul(x, scale), b.sub(parameter(2), b.mul(parameter(3), scale)))};
}

Values lower_layer_normalization(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const Shape& shape = b.shape(x);
  const int64_t axis = call.axis(-1), count = product(shape, axis, b.rank(x));
  const double epsilon = call.number("epsilon", 1e-5);
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(count);
  // Scale and shift may broadcast in any way. In the usual way, a later pass folds them in.
  const Value plain =
      b.emit(Op::kLayerNorm,
             {b.reshape(x, rows), b.filled(b.dtype(x), {count}, 1), b.filled(b.dtype(x), {count}, 0)},
             ir::Norm{static_cast<float>(epsilon)});
  Value y = b.mul(b.reshape(plain, shape), call.input(1));
  if (call.has(2)) y = b.add(y, call.input(2));
  if (b.shape(y) != shape) fail<ShapeError>("its scale or shift does not fit shape ", shape);
  if (call.output_count() == 1) return {y};

  const Axes axes = axis_range(axis, b.rank(x));
  const Value stashed = b.cast(x, call.dtype("stash_type", DType::kFloat32));
  const Value mean = b.reduce(ir::Reduction::kMean, stashed, axes), centred = b.sub(stashed, mean);
  const Value variance = b.reduce(ir::Reduction::kMean, b.mul(centred, centred), axes);
  return {y, mean, b.div(b.scalar_like(mean, 1), b.unary(Op::kSqrt, b.add(variance, epsilon)))};
}

}  // namespace

std::span<const Lowering> normalisation_lowerings() {
  static constexpr Lowering kTable[] = {
      {"BatchNormalization",
       7,
       lower_batch_normalization,
       {5, 5},
       "epsilon:f momentum:f spatial:i training_mode:i"},
      {"LayerNormalization", 17, lower_layer_normalization, {2, 3}, "axis:i epsilon:f stash_type:i", 0, 3},
  };
  return kTable;
}

}  // namespace hr::lower
