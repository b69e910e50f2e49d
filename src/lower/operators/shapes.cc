// Operators that rearrange or repeat all of their input.
#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_identity(Builder&, const NodeContext& node) { return {node.input(0)}; }

int64_t product_of_nonzero(Shape sizes) {
  std::erase(sizes, 0);
  return product(sizes);
}

Values lower_reshape(Builder& b, const NodeContext& node) {
  const ir::Type& x = b.type(node.input(0));
  const Shape asked = node.integers_in(1);
  Shape shape = asked;
  if (!node.flag("allowzero")) {
    // 0 stands for the input's size.
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.shape[wrap_axis(axis, x.rank())];
    }
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    const int64_t rest = checked_size(shape);
    if (rest > 0 && x.size() % rest == 0) {
      *inferred = x.size() / rest;
    } else if (x.size() == 0) {
      // For an empty batch, infer the size that a batch of one would give.
      *inferred = product_of_nonzero(x.shape) / product_of_nonzero(shape);
    } else {
      fail<ShapeError>("shape ", x.shape, " has ", x.size(), " elements and cannot become ", asked);
    }
  }
  return {b.reshape(node.input(0), std::move(shape))};
}

Values lower_flatten(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const int64_t rank = std::ssize(shape);
  // The split may also come after the last axis.
  const int64_t axis = node.integer("axis", 1) == rank ? rank : node.axis(1);
  return {b.reshape(node.input(0), {product(shape, 0, axis), product(shape, axis, rank)})};
}

Values lower_squeeze(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const Axes axes = wrap_axes(node.list("axes", 1).value_or(Axes()), std::ssize(shape));
  Shape squeezed;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_dropped = axes.empty() ? shape[axis] == 1 : std::ranges::count(axes, axis) > 0;
    if (is_dropped && shape[axis] != 1)
      fail<ShapeError>("axis ", axis, " of shape ", shape, " does not have size 1");
    if (!is_dropped) squeezed.push_back(shape[axis]);
  }
  return {b.reshape(node.input(0), std::move(squeezed))};
}

Values lower_unsqueeze(Builder& b, const NodeContext& node) {
  Shape shape = b.shape(node.input(0));
  Axes axes = node.has(1) ? node.integers_in(1) : node.integers("axes");
  checked_size(Shape(axes.size(), 1));  // Refuses more axes than a tensor can have.
  axes = wrap_axes(axes, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {b.reshape(node.input(0), std::move(shape))};
}

Values lower_transpose(Builder& b, const NodeContext& node) {
  Axes reversed = axis_range(0, b.rank(node.input(0)));
  std::ranges::reverse(reversed);
  return {b.transpose(node.input(0), node.integers("perm", reversed))};
}

Values lower_expand(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.broadcast(x, broadcast_shapes(b.shape(x), node.integers_in(1)))};
}

// Each axis that repeats gets a new axis in front, which is broadcast and then merged into it.
Values lower_tile(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const Shape repeats = node.integers_in(1);
  if (repeats.size() != shape.size()) fail<ShapeError>("repeats ", repeats, " do not fit shape ", shape);
  Shape once, repeated, tiled;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis] != 1) {
      once.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    once.push_back(shape[axis]);
    repeated.push_back(shape[axis]);
    tiled.push_back(checked_size({repeats[axis], shape[axis]}));
  }
  return {b.reshape(b.broadcast(b.reshape(x, once), repeated), tiled)};
}

Values lower_concat(Builder& b, const NodeContext& node) {
  Values parts;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    // Exporters start a growing tensor from an empty one of any rank.
    if (b.type(node.input(i)).size() > 0) parts.push_back(node.input(i));
  }
  if (parts.empty()) parts = node.inputs();
  return {b.concat(parts, wrap_axis(node.integer("axis"), b.rank(parts[0])))};
}

// From [batch, channels, height, block row, width, block column] to [batch, block row, block column,
// channels, height, width]. In CRD mode the channels stay before the block.
Axes space_to_depth_order(const NodeContext& node) {
  return node.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
}

void expect_whole_blocks(const ir::Type& x, const Shape& blocked, int64_t block) {
  if (checked_size(blocked) != x.size())
    fail<ShapeError>("shape ", x.shape, " does not divide into blocks of ", block);
}

Values lower_space_to_depth(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1, -1, -1});
  const Shape& shape = b.shape(x);
  const int64_t block = node.count("blocksize");
  const int64_t height = shape[2] / block;
  const int64_t width = shape[3] / block;
  const Shape blocked = {shape[0], shape[1], height, block, width, block};
  expect_whole_blocks(b.type(x), blocked, block);
  const Value moved = b.transpose(b.reshape(x, blocked), space_to_depth_order(node));
  return {b.reshape(moved, {shape[0], shape[1] * block * block, height, width})};
}

Values lower_depth_to_space(Builder& b, const NodeContext& node) {
  const Value x = node.input(0, {-1, -1, -1, -1});
  const Shape& shape = b.shape(x);
  const int64_t block = node.count("blocksize");
  const int64_t channels = shape[1] / (block * block);
  const Shape blocked = {shape[0], channels, shape[2], block, shape[3], block};
  expect_whole_blocks(b.type(x), blocked, block);
  const Axes order = space_to_depth_order(node);
  const Value moved = b.transpose(b.reshape(x, permute(blocked, order)), inverse(order));
  return {b.reshape(moved, {shape[0], channels, shape[2] * block, shape[3] * block})};
}

}  // namespace

std::span<const Lowering> shape_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Concat", .since = 4, .code = lower_concat, .inputs = {1, kMany}, .attributes = "axis:int"},
      {.op = "DepthToSpace",
       .since = 1,
       .code = lower_depth_to_space,
       .attributes = "blocksize:int mode:string"},
      {.op = "Expand", .since = 8, .code = lower_expand, .inputs = {2, 2}, .by_value = only_input(1)},
      {.op = "Flatten", .since = 1, .code = lower_flatten, .attributes = "axis:int"},
      {.op = "Identity", .since = 1, .code = lower_identity},
      {.op = "Reshape",
       .since = 5,
       .code = lower_reshape,
       .inputs = {2, 2},
       .attributes = "allowzero:int",
       .by_value = only_input(1)},
      {.op = "SpaceToDepth",
       .since = 1,
       .code = lower_space_to_depth,
       .attributes = "blocksize:int mode:string"},
      {.op = "Squeeze", .since = 1, .code = lower_squeeze, .attributes = "axes:ints"},
      {.op = "Squeeze", .since = 13, .code = lower_squeeze, .inputs = {1, 2}, .by_value = only_input(1)},
      {.op = "Tile", .since = 6, .code = lower_tile, .inputs = {2, 2}, .by_value = only_input(1)},
      {.op = "Transpose", .since = 1, .code = lower_transpose, .attributes = "perm:ints"},
      {.op = "Unsqueeze", .since = 1, .code = lower_unsqueeze, .attributes = "axes:ints"},
      {.op = "Unsqueeze", .since = 13, .code = lower_unsqueeze, .inputs = {2, 2}, .by_value = only_input(1)},
  };
  return kTable;
}

}  // namespace hr::lower
