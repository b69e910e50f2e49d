#include "lower/operators/normalisations.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Value mean_of(Builder& b, Value x, const Axes& axes) { return b.reduce(ir::Reduction::kMean, x, axes); }

Value variance_of(Builder& b, Value x, Value mean, const Axes& axes) {
  const Value centred = b.sub(x, mean);
  return mean_of(b, b.mul(centred, centred), axes);
}

Value inverse_root(Builder& b, Value x, double epsilon) {
  return b.div(b.scalar_like(x, 1), b.unary(Op::kSqrt, b.add(x, epsilon)));
}

// Nothing is computed in less than float32, so `stash_type` matters only if it asks for more.
Value stashed(Builder& b, const NodeContext& node) {
  return node.dtype("stash_type", DType::kFloat32) == DType::kFloat64 ? b.cast(node.input(0), DType::kFloat64)
                                                                      : node.input(0);
}

Values lower_batch_normalization(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  // With spatial=0, each element of a sample has its own statistics.
  Shape per_channel = shape;
  Axes pooled;
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    if (axis == 0 || (axis > 1 && node.flag("spatial", true))) per_channel[axis] = 1, pooled.push_back(axis);
  }
  const auto parameter = [&](size_t i) {
    if (b.type(node.input(i)).size() != product(per_channel)) {
      fail<ShapeError>("parameters of shape ", b.shape(node.input(i)), " do not fit the channels of shape ",
                       shape);
    }
    return b.cast(b.reshape(node.input(i), per_channel), b.dtype(x));
  };
  // A trainer makes the statistics of the layers that it trains inputs.
  const ir::Node& given = b.node(node.input(3));
  if (node.trains() && (given.op == Op::kCast ? b.node(given.inputs[0]) : given).op == Op::kInput) {
    const int64_t columns = product(per_channel);
    const bool is_spatial = b.rank(x) > 1 && node.flag("spatial", true);
    const Value y = b.emit(Op::kBatchNorm,
                           {is_spatial ? channels_last(b, x) : b.reshape(x, {shape[0], columns}),
                            b.reshape(parameter(1), {columns}), b.reshape(parameter(2), {columns})},
                           ir::Norm{static_cast<float>(node.number("epsilon", 1e-5))});
    return {is_spatial ? channels_first(b, y) : b.reshape(y, shape)};
  }
  const bool trains = node.flag("training_mode");
  const Value mean = trains ? mean_of(b, x, pooled) : parameter(3),
              variance = trains ? variance_of(b, x, mean, pooled) : parameter(4);
  const Value scale = b.div(parameter(1), b.unary(Op::kSqrt, b.add(variance, node.number("epsilon", 1e-5))));
  if (!trains) return {b.add(b.mul(x, scale), b.sub(parameter(2), b.mul(mean, scale)))};
  const auto running = [&](size_t i, Value current) {
    const double momentum = node.number("momentum", 0.9);
    const Value updated = b.add(b.mul(parameter(i), momentum), b.mul(current, 1 - momentum));
    return b.cast(b.reshape(updated, b.shape(node.input(i))), b.dtype(node.input(i)));
  };
  return {b.add(b.mul(b.sub(x, mean), scale), parameter(2)), running(3, mean), running(4, variance)};
}

// Scale and shift may broadcast in any way. In the usual way, a later pass folds them in.
Value scaled(Builder& b, const NodeContext& node, Value plain) {
  Value y = b.mul(b.cast(plain, b.dtype(node.input(1))), node.input(1));
  if (node.has(2)) y = b.add(y, node.input(2));
  if (b.shape(y) != b.shape(plain))
    fail<ShapeError>("its scale or shift does not fit shape ", b.shape(plain));
  return y;
}

Values lower_layer_normalization(Builder& b, const NodeContext& node) {
  const double epsilon = node.number("epsilon", 1e-5);
  const Value y = scaled(b, node, standardise(b, stashed(b, node), node.axis(-1), epsilon));
  if (node.output_count() == 1) return {y};
  const Value x = b.cast(node.input(0), node.dtype("stash_type", DType::kFloat32));
  const Axes axes = axis_range(node.axis(-1), b.rank(x));
  const Value mean = mean_of(b, x, axes);
  return {y, mean, inverse_root(b, variance_of(b, x, mean, axes), epsilon)};
}

Values lower_rms_normalization(Builder& b, const NodeContext& node) {
  const Value x = stashed(b, node);
  const double epsilon = node.number("epsilon", 1e-5);
  const Value y = scaled(b, node, normalise_rms(b, x, node.axis(-1), epsilon));
  if (!node.wants(1)) return {y};
  return {y, b.cast(inverse_rms(b, x, node.axis(-1), epsilon), node.dtype("stash_type", DType::kFloat32))};
}

// In sums and arithmetic, which leave channels-last data as it is.
Values lower_instance_normalization(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Axes axes = axis_range(2, 2 + spatial_rank(b.shape(x)));
  const auto parameter = [&](size_t i) { return along(b, node.input(i, {b.shape(x)[1]}), 1, b.rank(x)); };
  const Value mean = mean_of(b, x, axes);
  const Value scale =
      b.mul(inverse_root(b, variance_of(b, x, mean, axes), node.number("epsilon", 1e-5)), parameter(1));
  return {b.add(b.mul(b.sub(x, mean), scale), parameter(2))};
}

// Before opset 21, scale and shift are per group.
Values lower_group_normalization(Builder& b, const NodeContext& node) {
  const Value x = stashed(b, node);
  const Shape& shape = b.shape(x);
  const int64_t groups = node.count("num_groups"), channels = shape[wrap_axis(1, b.rank(x))];
  if (channels % groups != 0) fail<ShapeError>(channels, " channels cannot form ", groups, " groups");
  const auto parameter = [&](size_t i) {
    return along(b,
                 node.opset() < 21 ? b.repeat(node.input(i, {groups}), 0, channels / groups)
                                   : node.input(i, {channels}),
                 1, b.rank(x));
  };
  const Value rows = b.reshape(x, {shape[0], groups, product(shape, 1, b.rank(x)) / groups});
  const Value plain =
      b.cast(b.reshape(standardise(b, rows, 2, node.number("epsilon", 1e-5)), shape), b.dtype(node.input(0)));
  return {b.add(b.mul(plain, parameter(1)), parameter(2))};
}

Values lower_mean_variance(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Axes axes = wrap_axes(node.integers("axes", Axes{0, 2, 3}), b.rank(x));
  if (axes.empty()) axes = axis_range(0, b.rank(x));
  const Value mean = mean_of(b, x, axes);
  return {b.div(b.sub(x, mean),
                b.add(b.unary(Op::kSqrt, variance_of(b, x, mean, axes)), node.number("epsilon", 1e-9)))};
}

Values lower_local_response(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t channels = b.shape(x)[wrap_axis(1, b.rank(x))], size = node.count("size");
  const int64_t before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
  const Value squares = b.pad(b.mul(x, x), 1, before, after);
  Value sum = b.slice(squares, 1, 0, channels);
  for (int64_t i = 1; i <= before + after; ++i) sum = b.add(sum, b.slice(squares, 1, i, channels));
  const Value base =
      b.add(b.mul(sum, node.number("alpha", 1e-4) / static_cast<double>(size)), node.number("bias", 1));
  return {b.mul(x, b.unary(Op::kExp, b.mul(b.unary(Op::kLog, base), -node.number("beta", 0.75))))};
}

}  // namespace

Value standardise(Builder& b, Value x, int64_t axis, double epsilon) {
  const Shape& shape = b.shape(x);
  const int64_t count = product(shape, axis, b.rank(x));
  const Values operands = {b.reshape(x, joined(part_of(shape, 0, axis), {count})),
                           b.filled(b.dtype(x), {count}, 1), b.filled(b.dtype(x), {count}, 0)};
  return b.reshape(b.emit(Op::kLayerNorm, operands, ir::Norm{static_cast<float>(epsilon)}), shape);
}

Value inverse_rms(Builder& b, Value x, int64_t axis, double epsilon) {
  const Value wide = is_half(b.dtype(x)) ? b.cast(x, DType::kFloat32) : x;
  return inverse_root(b, mean_of(b, b.mul(wide, wide), axis_range(axis, b.rank(x))), epsilon);
}

Value normalise_rms(Builder& b, Value x, int64_t axis, double epsilon) {
  const Value wide = is_half(b.dtype(x)) ? b.cast(x, DType::kFloat32) : x;
  return b.cast(b.mul(wide, inverse_rms(b, wide, axis, epsilon)), b.dtype(x));
}

std::span<const Lowering> normalisation_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "BatchNormalization",
       .since = 7,
       .code = lower_batch_normalization,
       .inputs = {5, 5},
       .attributes = "epsilon:float momentum:float spatial:int"},
      {.op = "BatchNormalization",
       .since = 14,
       .code = lower_batch_normalization,
       .inputs = {5, 5},
       .attributes = "epsilon:float momentum:float training_mode:int",
       .outputs = 3},
      {.op = "GroupNormalization",
       .since = 18,
       .code = lower_group_normalization,
       .inputs = {3, 3},
       .attributes = "epsilon:float num_groups:int stash_type:dtype"},
      {.op = "InstanceNormalization",
       .since = 6,
       .code = lower_instance_normalization,
       .inputs = {3, 3},
       .attributes = "epsilon:float"},
      {.op = "LRN",
       .since = 1,
       .code = lower_local_response,
       .attributes = "alpha:float beta:float bias:float size:int"},
      // ONNX Runtime's optimiser writes this one and the last at any opset.
      {.op = "LayerNormalization",
       .since = 1,
       .code = lower_layer_normalization,
       .inputs = {2, 3},
       .attributes = "axis:int epsilon:float stash_type:dtype",
       .outputs = 3},
      {.op = "MeanVarianceNormalization",
       .since = 9,
       .code = lower_mean_variance,
       .attributes = "axes:ints epsilon:float"},
      {.op = "RMSNormalization",
       .since = 23,
       .code = lower_rms_normalization,
       .inputs = {2, 2},
       .attributes = "axis:int epsilon:float stash_type:dtype"},
      {.op = "SimplifiedLayerNormalization",
       .since = 1,
       .code = lower_rms_normalization,
       .inputs = {2, 2},
       .attributes = "axis:int epsilon:float stash_type:dtype",
       .outputs = 2},
  };
  return kTable;
}

}  // namespace hr::lower
