// Operators that read images at coordinates which are themselves data.
#include "base/fail.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

struct Sampling {
  /// Along each axis: 1 for the nearest pixel, 2 for linear and 4 for cubic.
  int64_t taps;
  std::string_view padding;
  bool aligns_corners;
};

Value reflect(Builder& b, Value at, double low, double high) {
  const double period = 2 * (high - low);
  if (period == 0) return b.mul(at, 0);
  const Value from_low = b.add(at, -low),
              phase = b.sub(from_low, b.mul(b.unary(Op::kFloor, b.div(from_low, period)), period));
  return b.add(b.min(phase, b.sub(b.scalar_like(at, period), phase)), low);
}

Value weight_at(Builder& b, Value distance, int64_t taps) {
  if (taps == 1) return b.broadcast(b.scalar_like(distance, 1), b.shape(distance));
  const Value x = b.unary(Op::kAbs, distance), one = b.scalar_like(x, 1);
  if (taps == 2) return b.sub(one, x);
  const Value inner = b.add(b.mul(b.mul(b.add(b.mul(x, 1.25), -2.25), x), x), 1);
  const Value outer = b.add(b.mul(b.add(b.mul(b.add(b.mul(x, -0.75), 3.75), x), -6), x), 3);
  return b.select(b.less_equal(x, one), inner, outer);
}

// Reads [batch, channels, spatial...] at pixel coordinates, one [batch, points] for each spatial axis.
// Gives [batch, points, channels].
Value sample(Builder& b, Value x, const Values& coordinates, const Sampling& how) {
  const Shape& shape = b.shape(x);
  const int64_t batch = shape[0], points = b.shape(coordinates[0])[1];
  // [taps so far, batch, points]
  Value indices = count_along(b, batch, 1, 3), weights = b.filled(b.dtype(x), {1, 1, 1}, 1);
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Value at = coordinates[axis], offsets = along(b, b.iota(b.dtype(x), how.taps), 0, 3);
    const auto last = static_cast<double>(shape[axis + 2] - 1), margin = how.aligns_corners ? 0 : 0.5;
    Value pixel =
        b.add(b.unary(how.taps == 1 ? Op::kRound : Op::kFloor, at), b.add(offsets, how.taps == 4 ? -1 : 0));
    Value weight = weight_at(b, b.sub(at, pixel), how.taps);
    if (how.padding == "reflection") pixel = b.unary(Op::kRound, reflect(b, pixel, -margin, last + margin));
    const Value inside = b.clamp(pixel, 0, static_cast<float>(last));
    if (how.padding == "zeros") weight = b.select(b.equal(inside, pixel), weight, b.scalar_like(x, 0));
    const Shape both = {b.shape(indices)[0] * how.taps, batch, points};
    indices = b.reshape(
        b.add(b.expand(b.mul(indices, b.integer(shape[axis + 2])), 1), b.cast(inside, DType::kInt64)), both);
    weights = b.reshape(b.mul(b.expand(weights, 1), weight), both);
  }
  const auto taps_last = [&](Value v) {
    return b.transpose(b.reshape(v, {b.shape(v)[0], batch * points}), {1, 0});
  };
  const Value pixels = b.reshape(channels_last(b, x), {batch * product(shape, 2, b.rank(x)), shape[1]});
  return b.reshape(b.emit(Op::kResample, {pixels, taps_last(indices), taps_last(weights)}, ir::AlongAxis{0}),
                   {batch, points, shape[1]});
}

Values lower_grid_sample(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t rank = spatial_rank(shape);
  const Value grid = b.cast(node.input(1, joined(joined({shape[0]}, Shape(rank, -1)), {rank})), b.dtype(x));
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Sampling how = {mode == "nearest"         ? 1
                        : mode.ends_with("cubic") ? 4
                                                  : 2,
                        node.choice("padding_mode", {"zeros", "border", "reflection"}),
                        node.flag("align_corners")};
  Value points = b.reshape(grid, {shape[0], product(b.shape(grid), 1, rank + 1), rank});
  // An infinite coordinate would make its weights NaN. From 8 on, all taps are at the border anyway.
  if (how.padding == "border") points = b.clamp(points, -8, 8);
  Values coordinates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value from_edge = b.add(b.pick(points, 2, rank - 1 - axis), 1);
    const auto size = static_cast<double>(shape[axis + 2]);
    coordinates.push_back(how.aligns_corners ? b.mul(from_edge, (size - 1) / 2)
                                             : b.add(b.mul(from_edge, size / 2), -0.5));
  }
  return {channels_first(
      b, b.reshape(sample(b, x, coordinates, how), joined(part_of(b.shape(grid), 0, rank + 1), {shape[1]})))};
}

Values lower_affine_grid(Builder& b, const NodeContext& node) {
  const Shape size = node.integers_in(1);
  checked_size(size);
  const int64_t rank = spatial_rank(size);
  const Shape pixels = part_of(size, 2);
  const Value theta = node.input(0, {-1, rank, rank + 1});
  Values columns;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const auto count = static_cast<double>(pixels[axis]);
    const Value steps = b.iota(DType::kFloat64, pixels[axis]);
    const Value line = node.flag("align_corners") ? b.mul(steps, count > 1 ? 2 / (count - 1) : 0)
                                                  : b.mul(b.add(steps, 0.5), 2 / count);
    columns.push_back(
        b.broadcast(along(b, b.cast(b.add(line, -1), b.dtype(theta)), axis, rank + 1), joined(pixels, {1})));
  }
  const Value points = b.reshape(b.pad(b.concat(columns, rank), rank, 0, 1, 1), {product(pixels), rank + 1});
  return {b.reshape(b.matmul(points, b.transpose(theta, {0, 2, 1})),
                    joined(joined({b.shape(theta)[0]}, pixels), {rank}))};
}

// Samples each tap of each window, and multiplies.
Values lower_deform_conv(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t rank = spatial_rank(shape), groups = node.count("group", 1),
                sets = node.count("offset_group", 1);
  const Value w = node.input(1, joined({-1, shape[1] / groups}, Shape(rank, -1)));
  const ir::Window window = window_of(node, shape, part_of(b.shape(w), 2));
  const int64_t batch = shape[0], taps = product(window.taps), pixels = checked_size(window.output),
                filters = b.shape(w)[0];
  const Value offsets =
      b.reshape(node.input(2, joined({batch, checked_size({sets, taps, rank})}, window.output)),
                joined({batch * sets, taps, rank}, window.output));
  Values coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    const Value tap = b.broadcast(along(b, b.iota(b.dtype(x), window.taps[i]), i, rank), window.taps);
    const Value start = b.add(b.mul(along(b, tap, 0, rank + 1), static_cast<double>(window.dilations[i])),
                              -static_cast<double>(window.before[i]));
    const Value moved = b.mul(along(b, b.iota(b.dtype(x), window.output[i]), i, rank),
                              static_cast<double>(window.strides[i]));
    coordinates.push_back(
        b.reshape(b.add(b.pick(offsets, 2, i), b.add(start, moved)), {batch * sets, taps * pixels}));
  }
  Value read = sample(b, b.reshape(x, joined({batch * sets, shape[1] / sets}, part_of(shape, 2))),
                      coordinates, {2, "zeros", false});
  if (node.has(4)) read = b.mul(read, b.reshape(node.input(4), {batch * sets, taps * pixels, 1}));
  read = b.transpose(b.reshape(read, {batch, sets, taps, pixels, shape[1] / sets}), {0, 3, 2, 1, 4});
  const int64_t depth = shape[1] / groups;
  const Value rows = b.reshape(b.move_axis(b.reshape(read, {batch * pixels, taps, groups, depth}), 2, 0),
                               {groups, batch * pixels, taps * depth});
  const Value columns =
      b.reshape(b.transpose(b.reshape(w, {groups, filters / groups, depth, taps}), {0, 3, 2, 1}),
                {groups, taps * depth, filters / groups});
  const Value y = b.reshape(b.move_axis(b.matmul(rows, columns), 0, 1),
                            joined(joined({batch}, window.output), {filters}));
  return {channels_first(b, node.has(3) ? b.add(y, node.input(3, {filters})) : y)};
}

Values lower_roi_align(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1, -1, -1});
  const int64_t samples = node.integer("sampling_ratio", 0);
  if (samples > 1024) fail<ModelError>("sampling_ratio is ", samples, "; the limit is 1024");
  if (product(b.shape(x), 2, 4) == 0 && b.type(node.input(1)).size() > 0)
    fail<ShapeError>("images of shape ", b.shape(x), " have no pixels");
  const std::string_view mapping =
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const bool half_pixel = node.opset() >= 16 && mapping == "half_pixel";
  const ir::RoiAlign attrs = {node.count("output_height", 1),
                              node.count("output_width", 1),
                              samples,
                              static_cast<float>(node.number("spatial_scale", 1)),
                              node.choice("mode", {"avg", "max"}) == "max",
                              half_pixel};
  return {
      channels_first(b, b.emit(Op::kRoiAlign, {channels_last(b, x), node.input(1), node.input(2)}, attrs))};
}

}  // namespace

std::span<const Lowering> sampling_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "AffineGrid",
       .since = 20,
       .code = lower_affine_grid,
       .inputs = {2, 2},
       .attributes = "align_corners:int",
       .by_value = only_input(1)},
      {.op = "DeformConv",
       .since = 19,
       .code = lower_deform_conv,
       .inputs = {3, 5},
       .attributes = "dilations:ints group:int kernel_shape:ints offset_group:int pads:ints strides:ints"},
      {.op = "GridSample",
       .since = 16,
       .code = lower_grid_sample,
       .inputs = {2, 2},
       .attributes = "align_corners:int mode:string padding_mode:string"},
      {.op = "RoiAlign",
       .since = 10,
       .code = lower_roi_align,
       .inputs = {3, 3},
       .attributes = "mode:string output_height:int output_width:int sampling_ratio:int spatial_scale:float"},
      {.op = "RoiAlign",
       .since = 16,
       .code = lower_roi_align,
       .inputs = {3, 3},
       .attributes = "coordinate_transformation_mode:string mode:string output_height:int output_width:int "
                     "sampling_ratio:int spatial_scale:float"},
  };
  return kTable;
}

}  // namespace hr::lower
