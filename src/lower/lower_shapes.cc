// Operators that rearrange or repeat all of their input.
#include <algorithm>

#include "base/fail.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Values lower_identity(Builder&, const Call& call) { return {call.input(0)}; }

Values lower_reshape(Builder& b, const Call& call) {
  const ir::Type& x = b.type(call.input(0));
  const Shape asked = call.integers_in(1);
  Shape shape = asked;
  for (int64_t axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.shape[wrap_axis(axis, x.rank())];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t rest = checked_size(shape);
    if (rest > 0 && x.size() % rest == 0) {
      *open = x.size() / rest;
    } else if (x.size() == 0) {
      // An empty batch: size the open axis as if there were one of it.
      const auto nonzero = [](Shape sizes) { return std::erase(sizes, 0), product(sizes); };
      *open = nonzero(x.shape) / nonzero(shape);
    } else {
      fail<ShapeError>("shape ", x.shape, " has ", x.size(), " elements and cannot become ", asked);
    }
  }
  return {b.reshape(call.input(0), std::move(shape))};
}

Values lower_flatten(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const int64_t rank = std::ssize(shape), axis = call.integer("axis", 1) == rank ? rank : call.axis(1);
  return {b.reshape(call.input(0), {product(shape, 0, axis), product(shape, axis, rank)})};
}

Values lower_squeeze(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const Axes axes = wrap_axes(call.list("axes", 1).value_or(Axes()), std::ssize(shape));
  Shape squeezed;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool named = std::ranges::count(axes, axis) > 0;
    if (named && shape[axis] != 1)
      fail<ShapeError>("axis ", axis, " of shape ", shape, " does not have size 1");
    if (axes.empty() ? shape[axis] != 1 : !named) squeezed.push_back(shape[axis]);
  }
  return {b.reshape(call.input(0), std::move(squeezed))};
}

Values lower_unsqueeze(Builder& b, const Call& call) {
  Shape shape = b.shape(call.input(0));
  Axes axes = call.has(1) ? call.integers_in(1) : call.integers("axes");
  checked_size(Shape(axes.size(), 1));
  axes = wrap_axes(axes, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {b.reshape(call.input(0), std::move(shape))};
}

Values lower_transpose(Builder& b, const Call& call) {
  Axes reversed = axis_range(0, b.rank(call.input(0)));
  std::ranges::reverse(reversed);
  return {b.transpose(call.input(0), call.integers("perm", reversed))};
}

Values lower_expand(Builder& b, const Call& call) {
  return {b.broadcast(call.input(0), broadcast_shapes(b.shape(call.input(0)), call.integers_in(1)))};
}

Values lower_tile(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const Shape repeats = call.integers_in(1);
  if (repeats.size() != shape.size()) fail<ShapeError>("repeats ", repeats, " do not fit shape ", shape);
  Shape once, repeated, tiled;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis] != 1) once.push_back(1), repeated.push_back(repeats[axis]);
    once.push_back(shape[axis]), repeated.push_back(shape[axis]);
    tiled.push_back(checked_size({repeats[axis], shape[axis]}));
  }
  return {b.reshape(b.broadcast(b.reshape(call.input(0), once), repeated), tiled)};
}

Values lower_concat(Builder& b, const Call& call) {
  Values parts;
  for (size_t i = 0; i < call.inputs().size(); ++i) {
    // Exporters start a growing tensor from an empty one of any rank.
    if (b.type(call.input(i)).size() > 0) parts.push_back(call.input(i));
  }
  if (parts.empty()) parts = call.inputs();
  return {b.concat(parts, wrap_axis(call.integer("axis"), b.rank(parts[0])))};
}

// Both see the deep side as [batch, block row, block column, channels, height, width], or in CRD mode with
// the channels before the block.
template <bool kToSpace>
Values lower_blocks(Builder& b, const Call& call) {
  const Value x = call.input(0, {-1, -1, -1, -1});
  const Shape& shape = b.shape(x);
  const int64_t block = call.count("blocksize"), channels = shape[1] / (kToSpace ? block * block : 1);
  const int64_t height = shape[2] / (kToSpace ? 1 : block), width = shape[3] / (kToSpace ? 1 : block);
  const Shape wide = {shape[0], channels, height, block, width, block};
  if (checked_size(wide) != b.type(x).size())
    fail<ShapeError>("shape ", shape, " does not divide into blocks of ", block);
  const Axes order =
      call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  if (!kToSpace)
    return {b.reshape(b.transpose(b.reshape(x, wide), order),
                      {shape[0], channels * block * block, height, width})};
  return {b.reshape(b.transpose(b.reshape(x, permute(wide, order)), inverse(order)),
                    {shape[0], channels, height * block, width * block})};
}

}  // namespace

std::span<const Lowering> shape_lowerings() {
  static constexpr Lowering kTable[] = {
      {"Concat", 4, lower_concat, {1, kMany}, "axis:i"},
      {"DepthToSpace", 1, lower_blocks<true>, {1, 1}, "blocksize:i mode:s"},
      {"Expand", 8, lower_expand, {2, 2}, "", only_input(1)},
      {"Flatten", 1, lower_flatten, {1, 1}, "axis:i"},
      {"Identity", 1, lower_identity},
      {"Reshape", 5, lower_reshape, {2, 2}, "allowzero:i", only_input(1)},
      {"SpaceToDepth", 1, lower_blocks<false>, {1, 1}, "blocksize:i mode:s"},
      {"Squeeze", 1, lower_squeeze, {1, 1}, "axes:I"},
      {"Squeeze", 13, lower_squeeze, {1, 2}, "", only_input(1)},
      {"Tile", 6, lower_tile, {2, 2}, "", only_input(1)},
      {"Transpose", 1, lower_transpose, {1, 1}, "perm:I"},
      {"Unsqueeze", 1, lower_unsqueeze, {1, 1}, "axes:I"},
      {"Unsqueeze", 13, lower_unsqueeze, {2, 2}, "", only_input(1)},
  };
  return kTable;
}

}  // namespace hr::lower
