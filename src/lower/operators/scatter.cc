// Operators that write into a tensor at given places.
#include "lower/operators/scatter.h"
#include "base/element.h"
#include "base/fail.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Value scatter(Builder& b, Value x, Value indices, Value updates, int64_t axis, Op combine = Op::kCast) {
  return b.emit(Op::kScatter, {x, indices, updates}, ir::Scatter{axis, combine});
}

template <bool kByTuples>
Values lower_scatter(Builder& b, const NodeContext& node) {
  const Value x = node.input(0), indices = node.input(1), updates = node.input(2);
  const int64_t axis = kByTuples ? ir::Scatter::kByTuples : node.axis(0);
  const std::string_view how = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (how != "mean") {
    return {scatter(b, x, indices, updates, axis,
                    how == "add"   ? Op::kAdd
                    : how == "mul" ? Op::kMul
                    : how == "max" ? Op::kMax
                    : how == "min" ? Op::kMin
                                   : Op::kCast)};
  }
  const DType wide = is_float(b.dtype(x))           ? DType::kFloat64
                     : b.dtype(x) == DType::kUInt64 ? DType::kUInt64
                                                    : DType::kInt64;
  Value sum = scatter(b, b.cast(x, wide), indices, b.cast(updates, wide), axis, Op::kAdd);
  const Value count =
      scatter(b, b.filled(wide, b.shape(x), 1), indices, b.filled(wide, b.shape(updates), 1), axis, Op::kAdd);
  if (!is_float(wide)) sum = b.sub(sum, node.as(b, "Mod", {sum, count})[0]);
  return {b.cast(b.div(sum, count), b.dtype(x))};
}

Values lower_tensor_scatter(Builder& b, const NodeContext& node) {
  const Value cache = node.input(0);
  const int64_t axis = node.axis(-2);
  if (axis == 0) fail<ModelError>("axis must not be the batch's");
  Shape fitting = b.shape(cache);
  fitting[axis] = -1;
  const Value update = node.input(1, fitting),
              starts = node.has(2) ? node.input(2, {fitting[0]}) : b.filled(DType::kInt64, {fitting[0]}, 0);
  Value positions = b.add(b.expand(starts, 1), b.iota(DType::kInt64, b.shape(update)[axis]));
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    positions = b.binary(Op::kRemainder, positions, b.integer(b.shape(cache)[axis]));
  return {write_at(b, cache, update, axis, positions)};
}

Values lower_max_unpool(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  Shape shape = b.shape(x);
  const int64_t rank = spatial_rank(shape), count = b.type(x).size();
  const Shape taps = window_attribute(node, "kernel_shape", rank, 1),
              strides = window_attribute(node, "strides", rank, 1),
              pads = window_attribute(node, "pads", 2 * rank, 0);
  for (int64_t i = 0; i < rank; ++i)
    shape[i + 2] = checked_size({shape[i + 2], strides[i]}) - strides[i] + taps[i] - pads[i] - pads[i + rank];
  if (node.has(2)) shape = node.integers_in(2);
  const Value zeros = b.filled(b.dtype(x), {checked_size(shape)}, 0);
  return {b.reshape(scatter(b, zeros, b.reshape(node.input(1, b.shape(x)), {count, 1}), b.reshape(x, {count}),
                            ir::Scatter::kByTuples),
                    shape)};
}

// Adds each tap of each window into the padded image, with batch and channels as one row.
Values lower_col_to_image(Builder& b, const NodeContext& node) {
  const Shape image = node.integers_in(1);
  checked_size(image);
  const ir::Window window = window_of(node, joined({1, 1}, image), node.integers_in(2));
  const int64_t rank = std::ssize(image), taps = product(window.taps), pixels = checked_size(window.output);
  const Value x = node.input(0, {-1, -1, pixels});
  const Shape planes = {b.shape(x)[0], b.shape(x)[1] / taps};
  Value places = b.integer(0);
  Shape padded;
  for (int64_t i = 0; i < rank; ++i) {
    padded.push_back(window.before[i] + image[i] + window.after[i]);
    const Value tap = b.mul(count_along(b, window.taps[i], i, 2 * rank), b.integer(window.dilations[i]));
    places =
        b.add(b.mul(places, b.integer(padded[i])),
              b.add(tap, b.mul(count_along(b, window.output[i], i, rank), b.integer(window.strides[i]))));
  }
  const Value rows = b.transpose(b.reshape(x, {product(planes), taps * pixels}), {1, 0});
  const Value sums = scatter(b, b.filled(b.dtype(x), {checked_size(padded), product(planes)}, 0),
                             b.reshape(places, {taps * pixels, 1}), rows, ir::Scatter::kByTuples, Op::kAdd);
  const Shape shape = joined(planes, image);
  return {b.slice(b.reshape(b.transpose(sums, {1, 0}), joined(planes, padded)),
                  {joined({0, 0}, window.before), Shape(rank + 2, 1), shape})};
}

}  // namespace

Value write_at(Builder& b, Value cache, Value update, int64_t axis, Value positions) {
  const Shape& shape = b.shape(cache);
  const int64_t batch = shape[0], outer = product(shape, 1, axis), count = b.shape(positions)[1],
                inner = product(shape, axis + 1, b.rank(cache));
  const Shape column = {batch, outer, count, 1};
  const Value lines =
      b.broadcast(b.reshape(b.iota(DType::kInt64, batch * outer), {batch, outer, 1, 1}), column);
  const Value tuples = b.concat({lines, b.broadcast(b.reshape(positions, {batch, 1, count, 1}), column)}, 3);
  return b.reshape(scatter(b, b.reshape(cache, {batch * outer, shape[axis], inner}), tuples,
                           b.reshape(update, {batch, outer, count, inner}), ir::Scatter::kByTuples),
                   shape);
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
      {.op = "Scatter", .since = 9, .code = lower_scatter<false>, .inputs = {3, 3}, .attributes = "axis:int"},
      {.op = "ScatterElements",
       .since = 11,
       .code = lower_scatter<false>,
       .inputs = {3, 3},
       .attributes = "axis:int reduction:string"},
      {.op = "ScatterND",
       .since = 11,
       .code = lower_scatter<true>,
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
