// Operators that read images at coordinates which are themselves data.
#include <span>
#include <string_view>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Each value is the number of pixels that it reads along an axis.
enum class Interpolation : uint8_t { kNearest = 1, kLinear = 2, kCubic = 4 };

struct Sampling {
  Interpolation interpolation;
  // As GridSample's padding_mode.
  std::string_view padding;
  bool aligns_corners = false;

  int64_t taps() const { return static_cast<int64_t>(interpolation); }
};

// Folds coordinates into [low, high], as mirrors at both ends would.
Value reflect(Builder& b, Value coordinate, double low, double high) {
  const double period = 2 * (high - low);
  if (period == 0) return b.mul(coordinate, 0);
  const Value from_low = b.add(coordinate, -low);
  const Value whole_periods = b.unary(Op::kFloor, b.div(from_low, period));
  const Value phase = b.sub(from_low, b.mul(whole_periods, period));
  return b.add(b.min(phase, b.sub(b.scalar_like(phase, period), phase)), low);
}

Value tap_weight(Builder& b, Value distance, Interpolation interpolation) {
  if (interpolation == Interpolation::kNearest) return b.filled(b.dtype(distance), b.shape(distance), 1);
  const Value x = b.unary(Op::kAbs, distance);
  const Value one = b.scalar_like(x, 1);
  if (interpolation == Interpolation::kLinear) return b.sub(one, x);
  // Cubic convolution with a = -0.75: 1.25x^3 - 2.25x^2 + 1 up to 1, and -0.75x^3 + 3.75x^2 - 6x + 3 beyond.
  const Value inner_factor = b.add(b.mul(x, 1.25), -2.25);
  const Value inner = b.add(b.mul(b.mul(inner_factor, x), x), 1);
  const Value outer_factor = b.add(b.mul(x, -0.75), 3.75);
  const Value outer = b.add(b.mul(b.add(b.mul(outer_factor, x), -6), x), 3);
  return b.select(b.less_equal(x, one), inner, outer);
}

// The pixels that each point reads, and their weights. Both are [taps, batch, points].
struct SampleTaps {
  Value indices;
  Value weights;
};

SampleTaps taps_along_axis(Builder& b, Value coordinate, int64_t size, const Sampling& sampling) {
  const bool is_nearest = sampling.interpolation == Interpolation::kNearest;
  const double first_offset = sampling.interpolation == Interpolation::kCubic ? -1 : 0;
  const Value offsets = b.add(along(b, b.iota(b.dtype(coordinate), sampling.taps()), 0, 3), first_offset);
  Value pixel = b.add(b.unary(is_nearest ? Op::kRound : Op::kFloor, coordinate), offsets);
  Value weight = tap_weight(b, b.sub(coordinate, pixel), sampling.interpolation);

  const auto last = static_cast<double>(size - 1);
  if (sampling.padding == "reflection") {
    const double margin = sampling.aligns_corners ? 0 : 0.5;
    pixel = b.unary(Op::kRound, reflect(b, pixel, -margin, last + margin));
  }
  const Value inside = b.clamp(pixel, 0, static_cast<float>(last));
  if (sampling.padding == "zeros")
    weight = b.select(b.equal(inside, pixel), weight, b.scalar_like(weight, 0));
  return {.indices = b.cast(inside, DType::kInt64), .weights = weight};
}

// Reads [batch, channels, spatial...] at pixel coordinates, one [batch, points] for each spatial axis.
// Gives [batch, points, channels].
Value sample(Builder& b, Value x, const Values& coordinates, const Sampling& sampling) {
  const Shape& shape = b.shape(x);
  const int64_t batch = shape[0];
  const int64_t channels = shape[1];
  const int64_t points = b.shape(coordinates[0])[1];
  // Each axis multiplies the number of taps. The indices count the pixels of the whole batch.
  SampleTaps all = {.indices = count_along(b, batch, 1, 3), .weights = b.filled(b.dtype(x), {1, 1, 1}, 1)};
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const int64_t size = shape[axis + 2];
    const SampleTaps taps = taps_along_axis(b, coordinates[axis], size, sampling);
    const Shape combined = {b.shape(all.indices)[0] * sampling.taps(), batch, points};
    const Value row_starts = b.expand(b.mul(all.indices, b.integer(size)), 1);
    all.indices = b.reshape(b.add(row_starts, taps.indices), combined);
    all.weights = b.reshape(b.mul(b.expand(all.weights, 1), taps.weights), combined);
  }
  const auto taps_last = [&](Value v) {
    return transpose_matrices(b, b.reshape(v, {b.shape(v)[0], batch * points}));
  };
  const Value pixels = b.reshape(channels_last(b, x), {batch * product(shape, 2, b.rank(x)), channels});
  const Value y =
      b.emit(Op::kResample, {pixels, taps_last(all.indices), taps_last(all.weights)}, ir::AlongAxis{0});
  return b.reshape(y, {batch, points, channels});
}

Interpolation interpolation_of(const NodeContext& node) {
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest") return Interpolation::kNearest;
  return mode.ends_with("cubic") ? Interpolation::kCubic : Interpolation::kLinear;
}

Values lower_grid_sample(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t rank = spatial_rank(shape);
  const Value grid = b.cast(node.input(1, joined({{shape[0]}, Shape(rank, -1), {rank}})), b.dtype(x));
  const Sampling sampling = {.interpolation = interpolation_of(node),
                             .padding = node.choice("padding_mode", {"zeros", "border", "reflection"}),
                             .aligns_corners = node.flag("align_corners")};
  Value points = b.reshape(grid, {shape[0], product(b.shape(grid), 1, rank + 1), rank});
  // An infinite coordinate would make its weights NaN. From 8 on, all taps are at the border anyway.
  if (sampling.padding == "border") points = b.clamp(points, -8, 8);

  // The grid spans an image from -1 to 1, and lists the last axis first.
  Values coordinates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value from_edge = b.add(b.pick(points, 2, rank - 1 - axis), 1);
    const auto size = static_cast<double>(shape[axis + 2]);
    coordinates.push_back(sampling.aligns_corners ? b.mul(from_edge, (size - 1) / 2)
                                                  : b.add(b.mul(from_edge, size / 2), -0.5));
  }
  const Value y = sample(b, x, coordinates, sampling);
  return {channels_first(b, b.reshape(y, joined(part_of(b.shape(grid), 0, rank + 1), {shape[1]})))};
}

// The coordinates, from -1 to 1, of the pixels along an axis.
Value normalised_coordinates(Builder& b, int64_t pixels, bool aligns_corners) {
  const auto count = static_cast<double>(pixels);
  const Value index = b.iota(DType::kFloat64, pixels);
  if (aligns_corners) return b.add(b.mul(index, count > 1 ? 2 / (count - 1) : 0), -1);
  return b.add(b.mul(b.add(index, 0.5), 2 / count), -1);
}

Values lower_affine_grid(Builder& b, const NodeContext& node) {
  const Shape size = node.integers_in(1);
  checked_size(size);
  const int64_t rank = spatial_rank(size);
  const Shape image = part_of(size, 2);
  const Value theta = node.input(0, {-1, rank, rank + 1});
  Values columns;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Value line =
        b.cast(normalised_coordinates(b, image[axis], node.flag("align_corners")), b.dtype(theta));
    columns.push_back(b.broadcast(along(b, line, axis, rank + 1), joined(image, {1})));
  }
  const Value homogeneous = b.pad(b.concat(columns, rank), rank, 0, 1, /*fill=*/1);
  const Value points = b.reshape(homogeneous, {product(image), rank + 1});
  const Value moved = b.matmul(points, transpose_matrices(b, theta));
  return {b.reshape(moved, joined({{b.shape(theta)[0]}, image, {rank}}))};
}

// Where each tap of each window would read along `axis` without its offset, as [taps, output...].
Value undeformed_coordinates(Builder& b, const ir::Window& window, int64_t axis, DType dtype) {
  const int64_t rank = std::ssize(window.taps);
  const Value tap = b.broadcast(along(b, b.iota(dtype, window.taps[axis]), axis, rank), window.taps);
  const Value dilated = b.mul(along(b, tap, 0, rank + 1), static_cast<double>(window.dilations[axis]));
  const Value in_first_window = b.add(dilated, -static_cast<double>(window.before[axis]));
  const Value output = along(b, b.iota(dtype, window.output[axis]), axis, rank);
  return b.add(in_first_window, b.mul(output, static_cast<double>(window.strides[axis])));
}

// What each tap of each window of a DeformConv reads, as [batch, output pixels, taps, offset groups, channels
// of such a group]. Each offset group is sampled as an image of its own.
Value deformed_windows(Builder& b, const NodeContext& node, const ir::Window& window) {
  enum Input : uint8_t { kData, kWeights, kOffsets, kBias, kMask };
  const Value x = node.input(kData);
  const Shape& shape = b.shape(x);
  const int64_t batch = shape[0];
  const int64_t rank = std::ssize(window.taps);
  const int64_t groups = node.count("offset_group", 1);
  const int64_t channels = shape[1] / groups;
  const int64_t taps = product(window.taps);
  const int64_t pixels = checked_size(window.output);

  const Value given =
      node.input(kOffsets, joined({batch, checked_size({groups, taps, rank})}, window.output));
  const Value offsets = b.reshape(given, joined({batch * groups, taps, rank}, window.output));
  Values coordinates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value moved = b.add(b.pick(offsets, 2, axis), undeformed_coordinates(b, window, axis, b.dtype(x)));
    coordinates.push_back(b.reshape(moved, {batch * groups, taps * pixels}));
  }
  const Value images = b.reshape(x, joined({batch * groups, channels}, part_of(shape, 2)));
  Value samples =
      sample(b, images, coordinates, {.interpolation = Interpolation::kLinear, .padding = "zeros"});
  if (node.has(kMask))
    samples = b.mul(samples, b.reshape(node.input(kMask), {batch * groups, taps * pixels, 1}));
  return b.transpose(b.reshape(samples, {batch, groups, taps, pixels, channels}), {0, 3, 2, 1, 4});
}

// Samples each tap of each window, and then takes one matrix product for each group.
Values lower_deform_conv(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const int64_t rank = spatial_rank(shape);
  const int64_t batch = shape[0];
  const int64_t groups = node.count("group", 1);
  const int64_t depth = shape[1] / groups;
  const Value w = node.input(1, joined({-1, depth}, Shape(rank, -1)));
  const int64_t filters = b.shape(w)[0];
  const ir::Window window = window_of(node, shape, part_of(b.shape(w), 2));
  const int64_t taps = product(window.taps);

  const Value samples = deformed_windows(b, node, window);
  const int64_t windows = batch * product(window.output);
  const Value samples_by_group = b.move_axis(b.reshape(samples, {windows, taps, groups, depth}), 2, 0);
  const Value rows = b.reshape(samples_by_group, {groups, windows, taps * depth});
  const Value w_by_group = b.transpose(b.reshape(w, {groups, filters / groups, depth, taps}), {0, 3, 2, 1});
  const Value columns = b.reshape(w_by_group, {groups, taps * depth, filters / groups});
  Value y =
      b.reshape(b.move_axis(b.matmul(rows, columns), 0, 1), joined({{batch}, window.output, {filters}}));
  if (node.has(3)) y = b.add(y, node.input(3, {filters}));
  return {channels_first(b, y)};
}

Values lower_roi_align(Builder& b, const NodeContext& node) {
  constexpr int64_t kMaxSamples = 1024;
  const Value x = node.input(0, {-1, -1, -1, -1});
  const int64_t samples = node.integer("sampling_ratio", 0);
  if (samples > kMaxSamples) fail<ModelError>("sampling_ratio is ", samples, "; the limit is ", kMaxSamples);
  const Value boxes = node.input(1);
  if (product(b.shape(x), 2, 4) == 0 && b.type(boxes).size() > 0)
    fail<ShapeError>("images of shape ", b.shape(x), " have no pixels");
  const std::string_view transformation =
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const ir::RoiAlign attrs = {.height = node.count("output_height", 1),
                              .width = node.count("output_width", 1),
                              .samples = samples,
                              .scale = static_cast<float>(node.number("spatial_scale", 1)),
                              .is_max = node.choice("mode", {"avg", "max"}) == "max",
                              .half_pixel = node.opset() >= 16 && transformation == "half_pixel"};
  return {channels_first(b, b.emit(Op::kRoiAlign, {channels_last(b, x), boxes, node.input(2)}, attrs))};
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
