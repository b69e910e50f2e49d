// Normalisations.
#include "lower/operators/normalisations.h"

#include <algorithm>
#include <span>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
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

Value widen_half(Builder& b, Value x) { return is_half(b.dtype(x)) ? b.cast(x, DType::kFloat32) : x; }

double epsilon_of(const NodeContext& node) { return node.number("epsilon", 1e-5); }
DType stash_type_of(const NodeContext& node) { return node.dtype("stash_type", DType::kFloat32); }

// Nothing is computed in less than float32, so `stash_type` matters only if it asks for more.
Value input_in_stash_type(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return stash_type_of(node) == DType::kFloat64 ? b.cast(x, DType::kFloat64) : x;
}

class BatchNormalization {
 public:
  BatchNormalization(Builder& b, const NodeContext& node) : b_(b), node_(node), x_(node.input(kData)) {
    // With spatial=0, each element of a sample has statistics of its own.
    parameter_shape_ = b.shape(x_);
    for (int64_t axis = 0; axis < b.rank(x_); ++axis) {
      if (axis == 0 || (axis > 1 && node.flag("spatial", true))) {
        parameter_shape_[axis] = 1;
        reduced_axes_.push_back(axis);
      }
    }
  }

  Values lower() const {
    if (is_being_trained()) return {for_trainer()};
    if (node_.flag("training_mode")) return by_batch_statistics();
    const Value mean = parameter(kMean);
    const Value scale = scale_for(parameter(kVariance));
    return {b_.add(b_.mul(x_, scale), b_.sub(parameter(kShift), b_.mul(mean, scale)))};
  }

 private:
  enum Input : uint8_t { kData, kScale, kShift, kMean, kVariance };

  Value parameter(Input input) const {
    const Value given = node_.input(input);
    if (b_.type(given).size() != product(parameter_shape_)) {
      fail<ShapeError>("parameters of shape ", b_.shape(given), " do not fit the channels of shape ",
                       b_.shape(x_));
    }
    return b_.cast(b_.reshape(given, parameter_shape_), b_.dtype(x_));
  }

  Value scale_for(Value variance) const {
    return b_.div(parameter(kScale), b_.unary(Op::kSqrt, b_.add(variance, epsilon_of(node_))));
  }

  // A trainer turns the statistics of the layers that it trains into inputs of the program.
  bool is_being_trained() const {
    const ir::Node& mean = b_.node(node_.input(kMean));
    const ir::Node& source = mean.op == Op::kCast ? b_.node(mean.inputs[0]) : mean;
    return node_.trains() && source.op == Op::kInput;
  }

  Value for_trainer() const {
    const Shape& shape = b_.shape(x_);
    const int64_t columns = product(parameter_shape_);
    const bool is_spatial = b_.rank(x_) > 1 && node_.flag("spatial", true);
    const Value rows = is_spatial ? channels_last(b_, x_) : b_.reshape(x_, {shape[0], columns});
    const Value scale = b_.reshape(parameter(kScale), {columns});
    const Value shift = b_.reshape(parameter(kShift), {columns});
    const ir::Norm norm = {.epsilon = static_cast<float>(epsilon_of(node_))};
    const Value y = b_.emit(Op::kBatchNorm, {rows, scale, shift}, norm);
    return is_spatial ? channels_first(b_, y) : b_.reshape(y, shape);
  }

  Values by_batch_statistics() const {
    const Value mean = mean_of(b_, x_, reduced_axes_);
    const Value variance = variance_of(b_, x_, mean, reduced_axes_);
    const Value y = b_.add(b_.mul(b_.sub(x_, mean), scale_for(variance)), parameter(kShift));
    return {y, running_average(kMean, mean), running_average(kVariance, variance)};
  }

  Value running_average(Input input, Value of_batch) const {
    const double momentum = node_.number("momentum", 0.9);
    const Value updated = b_.add(b_.mul(parameter(input), momentum), b_.mul(of_batch, 1 - momentum));
    const ir::Type& type = b_.type(node_.input(input));
    return b_.cast(b_.reshape(updated, type.shape), type.dtype);
  }

  Builder& b_;
  const NodeContext& node_;
  const Value x_;
  Shape parameter_shape_;
  Axes reduced_axes_;
};

Values lower_batch_normalization(Builder& b, const NodeContext& node) {
  return BatchNormalization(b, node).lower();
}

// The scale and the shift may broadcast in any way. If it is the usual one, a later pass fuses them in.
Value scale_and_shift(Builder& b, const NodeContext& node, Value normalised) {
  const Value scale = node.input(1);
  Value y = b.mul(b.cast(normalised, b.dtype(scale)), scale);
  if (node.has(2)) y = b.add(y, node.input(2));
  if (b.shape(y) != b.shape(normalised))
    fail<ShapeError>("its scale or shift does not fit shape ", b.shape(normalised));
  return y;
}

Values lower_layer_normalization(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(-1);
  const double epsilon = epsilon_of(node);
  const Value y = scale_and_shift(b, node, standardise(b, input_in_stash_type(b, node), axis, epsilon));
  if (node.output_count() == 1) return {y};
  const Value x = b.cast(node.input(0), stash_type_of(node));
  const Axes axes = axis_range(axis, b.rank(x));
  const Value mean = mean_of(b, x, axes);
  return {y, mean, inverse_root(b, variance_of(b, x, mean, axes), epsilon)};
}

Values lower_rms_normalization(Builder& b, const NodeContext& node) {
  const Value x = input_in_stash_type(b, node);
  const int64_t axis = node.axis(-1);
  const double epsilon = epsilon_of(node);
  const Value y = scale_and_shift(b, node, normalise_rms(b, x, axis, epsilon));
  if (!node.wants(1)) return {y};
  return {y, b.cast(inverse_rms(b, x, axis, epsilon), stash_type_of(node))};
}

// As reductions and arithmetic, which can work on channels-last data without a transpose.
Values lower_instance_normalization(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Axes axes = axis_range(2, 2 + spatial_rank(b.shape(x)));
  const auto per_channel = [&](size_t input) {
    return along(b, node.input(input, {b.shape(x)[1]}), 1, b.rank(x));
  };
  const Value mean = mean_of(b, x, axes);
  const Value variance = variance_of(b, x, mean, axes);
  const Value scale = b.mul(inverse_root(b, variance, epsilon_of(node)), per_channel(1));
  return {b.add(b.mul(b.sub(x, mean), scale), per_channel(2))};
}

Values lower_group_normalization(Builder& b, const NodeContext& node) {
  const Value x = input_in_stash_type(b, node);
  const Shape& shape = b.shape(x);
  const int64_t rank = b.rank(x);
  const int64_t groups = node.count("num_groups");
  const int64_t channels = shape[wrap_axis(1, rank)];
  if (channels % groups != 0) fail<ShapeError>(channels, " channels cannot form ", groups, " groups");
  const auto per_channel = [&](size_t input) {
    // Before opset 21, the scale and the shift are per group.
    const Value values = node.opset() < 21 ? b.repeat(node.input(input, {groups}), 0, channels / groups)
                                           : node.input(input, {channels});
    return along(b, values, 1, rank);
  };
  const Value rows = b.reshape(x, {shape[0], groups, product(shape, 1, rank) / groups});
  const Value standardised = b.reshape(standardise(b, rows, 2, epsilon_of(node)), shape);
  const Value y = b.cast(standardised, b.dtype(node.input(0)));
  return {b.add(b.mul(y, per_channel(1)), per_channel(2))};
}

Values lower_mean_variance(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Axes axes = wrap_axes(node.integers("axes", Axes{0, 2, 3}), b.rank(x));
  if (axes.empty()) axes = axis_range(0, b.rank(x));
  const Value mean = mean_of(b, x, axes);
  const Value deviation = b.unary(Op::kSqrt, variance_of(b, x, mean, axes));
  return {b.div(b.sub(x, mean), b.add(deviation, node.number("epsilon", 1e-9)))};
}

// x / (bias + alpha * the mean square of the neighbouring channels)^beta
Values lower_local_response(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t channels = b.shape(x)[wrap_axis(1, b.rank(x))];
  const int64_t size = node.count("size");
  const int64_t before = std::min((size - 1) / 2, channels);
  const int64_t after = std::min(size / 2, channels);
  const Value squares = b.pad(b.mul(x, x), 1, before, after);
  Value sum = b.slice(squares, 1, 0, channels);
  for (int64_t i = 1; i <= before + after; ++i) sum = b.add(sum, b.slice(squares, 1, i, channels));

  const double weight = node.number("alpha", 1e-4) / static_cast<double>(size);
  const Value base = b.add(b.mul(sum, weight), node.number("bias", 1));
  const Value exponent = b.mul(b.unary(Op::kLog, base), -node.number("beta", 0.75));
  return {b.mul(x, b.unary(Op::kExp, exponent))};
}

}  // namespace

Value standardise(Builder& b, Value x, int64_t axis, double epsilon) {
  const Shape& shape = b.shape(x);
  const int64_t count = product(shape, axis, b.rank(x));
  const Value rows = b.reshape(x, joined(part_of(shape, 0, axis), {count}));
  const Value ones = b.filled(b.dtype(x), {count}, 1);
  const Value zeros = b.filled(b.dtype(x), {count}, 0);
  return b.reshape(b.emit(Op::kLayerNorm, {rows, ones, zeros}, ir::Norm{static_cast<float>(epsilon)}), shape);
}

Value inverse_rms(Builder& b, Value x, int64_t axis, double epsilon) {
  const Value wide = widen_half(b, x);
  return inverse_root(b, mean_of(b, b.mul(wide, wide), axis_range(axis, b.rank(x))), epsilon);
}

Value normalise_rms(Builder& b, Value x, int64_t axis, double epsilon) {
  const Value wide = widen_half(b, x);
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
