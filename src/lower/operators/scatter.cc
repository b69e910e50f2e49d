// Operators that write into a tensor at given positions.
#include "lower/operators/scatter.h"

#include <span>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// As the combining operation of a kScatter: the update takes the old value's place.
constexpr Op kReplace = Op::kCast;
// As the axis of a kScatter: the last axis of the indices holds coordinates, as in ScatterND.
constexpr int64_t kByTuples = ir::Scatter::kByTuples;

Value scatter(Builder& b, Value x, Value indices, Value updates, int64_t axis, Op combine = kReplace) {
  return b.emit(Op::kScatter, {x, indices, updates}, ir::Scatter{.axis = axis, .combine = combine});
}

Op combining_op(std::string_view reduction) {
  if (reduction == "add") return Op::kAdd;
  if (reduction == "mul") return Op::kMul;
  if (reduction == "max") return Op::kMax;
  if (reduction == "min") return Op::kMin;
  return kReplace;
}

DType accumulator_type(DType dtype) {
  if (is_float(dtype)) return DType::kFloat64;
  return dtype == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
}

Value scatter_with_reduction(Builder& b, const NodeContext& node, int64_t axis) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const Value updates = node.input(2);
  const std::string_view reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean") return scatter(b, x, indices, updates, axis, combining_op(reduction));

  // The old value counts towards the mean.
  const DType wide = accumulator_type(b.dtype(x));
  Value sum = scatter(b, b.cast(x, wide), indices, b.cast(updates, wide), axis, Op::kAdd);
  const Value count =
      scatter(b, b.filled(wide, b.shape(x), 1), indices, b.filled(wide, b.shape(updates), 1), axis, Op::kAdd);
  // A mean of integers rounds down, where kDiv would round toward zero.
  if (!is_float(wide)) sum = b.sub(sum, node.as(b, "Mod", {sum, count})[0]);
  return b.cast(b.div(sum, count), b.dtype(x));
}

Values lower_scatter_elements(Builder& b, const NodeContext& node) {
  return {scatter_with_reduction(b, node, node.axis(0))};
}

Values lower_scatter_nd(Builder& b, const NodeContext& node) {
  return {scatter_with_reduction(b, node, kByTuples)};
}

Values lower_tensor_scatter(Builder& b, const NodeContext& node) {
  const Value cache = node.input(0);
  const int64_t axis = node.axis(-2);
  if (axis == 0) fail<ModelError>("axis must not be the batch's");
  Shape update_shape = b.shape(cache);
  update_shape[axis] = -1;
  const Value update = node.input(1, update_shape);
  const int64_t batch = b.shape(cache)[0];
  const Value starts = node.has(2) ? node.input(2, {batch}) : b.filled(DType::kInt64, {batch}, 0);
  Value positions = b.add(b.expand(starts, 1), b.iota(DType::kInt64, b.shape(update)[axis]));
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    positions = b.binary(Op::kRemainder, positions, b.integer(b.shape(cache)[axis]));
  return {write_at(b, cache, update, axis, positions)};
}

Values lower_max_unpool(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Shape shape = b.shape(x);
  const int64_t rank = spatial_rank(shape);
  const Shape taps = window_attribute(node, "kernel_shape", rank, 1);
  const Shape strides = window_attribute(node, "strides", rank, 1);
  const Shape pads = window_attribute(node, "pads", 2 * rank, 0);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t last_window = checked_size({shape[i + 2], strides[i]}) - strides[i];
    shape[i + 2] = last_window + taps[i] - pads[i] - pads[i + rank];
  }
  if (node.has(2)) shape = node.integers_in(2);

  const int64_t count = b.type(x).size();
  const Value zeros = b.filled(b.dtype(x), {checked_size(shape)}, 0);
  const Value indices = b.reshape(node.input(1, b.shape(x)), {count, 1});
  return {b.reshape(scatter(b, zeros, indices, b.reshape(x, {count}), kByTuples), shape)};
}

// Adds each tap of each window into the padded image. A pixel of all images and channels is one row.
Values lower_col_to_image(Builder& b, const NodeContext& node) {
  const Shape image = node.integers_in(1);
  checked_size(image);
  const ir::Window window = window_of(node, joined({1, 1}, image), node.integers_in(2));
  const int64_t rank = std::ssize(image);
  const int64_t taps = product(window.taps);
  const int64_t windows = checked_size(window.output);
  const Value x = node.input(0, {-1, -1, windows});
  const Shape planes = {b.shape(x)[0], b.shape(x)[1] / taps};

  // The flat index in the padded image, as [taps..., windows...].
  Value pixel = b.integer(0);
  Shape padded;
  for (int64_t i = 0; i < rank; ++i) {
    padded.push_back(window.before[i] + image[i] + window.after[i]);
    const Value in_window =
        b.mul(count_along(b, window.taps[i], i, 2 * rank), b.integer(window.dilations[i]));
    const Value window_start = b.mul(count_along(b, window.output[i], i, rank), b.integer(window.strides[i]));
    pixel = b.add(b.mul(pixel, b.integer(padded[i])), b.add(in_window, window_start));
  }
  const Value rows = transpose_matrices(b, b.reshape(x, {product(planes), taps * windows}));
  const Value zeros = b.filled(b.dtype(x), {checked_size(padded), product(planes)}, 0);
  const Value sums = scatter(b, zeros, b.reshape(pixel, {taps * windows, 1}), rows, kByTuples, Op::kAdd);

  const Value images = b.reshape(transpose_matrices(b, sums), joined(planes, padded));
  const ir::Region unpadded = {
      .starts = joined({0, 0}, window.before), .steps = Shape(rank + 2, 1), .sizes = joined(planes, image)};
  return {b.slice(images, unpadded)};
}

}  // namespace

Value write_at(Builder& b, Value cache, Value update, int64_t axis, Value positions) {
  const Shape& shape = b.shape(cache);
  const int64_t batch = shape[0];
  const int64_t outer = product(shape, 1, axis);
  const int64_t inner = product(shape, axis + 1, b.rank(cache));
  const int64_t count = b.shape(positions)[1];

  // The cache is seen as [lines, slots, inner], so each update has a line and a slot as its coordinates.
  const Shape coordinate_shape = {batch, outer, count, 1};
  const Value line = b.reshape(b.iota(DType::kInt64, batch * outer), {batch, outer, 1, 1});
  const Value slot = b.reshape(positions, {batch, 1, count, 1});
  const Value coordinates =
      b.concat({b.broadcast(line, coordinate_shape), b.broadcast(slot, coordinate_shape)}, 3);
  const Value lines = b.reshape(cache, {batch * outer, shape[axis], inner});
  const Value updates = b.reshape(update, {batch, outer, count, inner});
  return b.reshape(scatter(b, lines, coordinates, updates, kByTuples), shape);
}

std::span<const Lowering> scatter_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Col2Im",
       .since = 18,
       .code = lower_col_to_image,
       .inputs = {3, 3},
       .attributes = "dilations:ints pads:ints strides:ints",
       .by_value = inputs_from(1, 2)},
      {.op = "MaxUnpool",
       .since = 9,
       .code = lower_max_unpool,
       .inputs = {2, 3},
       .attributes = "kernel_shape:ints pads:ints strides:ints",
       .by_value = only_input(2)},
      {.op = "Scatter",
       .since = 9,
       .code = lower_scatter_elements,
       .inputs = {3, 3},
       .attributes = "axis:int"},
      {.op = "ScatterElements",
       .since = 11,
       .code = lower_scatter_elements,
       .inputs = {3, 3},
       .attributes = "axis:int reduction:string"},
      {.op = "ScatterND",
       .since = 11,
       .code = lower_scatter_nd,
       .inputs = {3, 3},
       .attributes = "reduction:string"},
      {.op = "TensorScatter",
       .since = 24,
       .code = lower_tensor_scatter,
       .inputs = {2, 3},
       .attributes = "axis:int mode:string"},
  };
  return kTable;
}

}  // namespace hr::lower
