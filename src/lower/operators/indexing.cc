// Operators that pick, cut or extend parts of their input.
#include <algorithm>

#include "base/fail.h"
#include "lower/lowering.h"
#include "lower/operators/indexing.h"

namespace hr::lower {
namespace {

Values lower_slice(Builder& b, const NodeContext& node) {
  const Shape& shape = b.shape(node.input(0));
  const Shape starts = node.has(1) ? node.integers_in(1) : node.integers("starts");
  const Shape ends = node.has(2) ? node.integers_in(2) : node.integers("ends");
  const Axes axes =
      wrap_axes(node.list("axes", 3).value_or(axis_range(0, std::ssize(starts))), std::ssize(shape));
  const Shape steps = node.has(4) ? node.integers_in(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail<ShapeError>("starts ", starts, ", ends ", ends, ", axes ", axes, " and steps ", steps,
                     " differ in length");
  }
  ir::Region region = ir::whole(shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = shape[axes[i]], step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    if (step == 0) fail<ShapeError>("a step is 0");
    if (size == 0) continue;
    const int64_t last = step > 0 ? size : size - 1;
    const int64_t start = std::clamp<int64_t>(starts[i] < 0 ? starts[i] + size : starts[i], 0, last);
    const int64_t end = std::clamp<int64_t>(ends[i] < 0 ? ends[i] + size : ends[i], step > 0 ? 0 : -1, last);
    region.starts[axes[i]] = start;
    region.steps[axes[i]] = step;
    region.sizes[axes[i]] =
        ceil_div(std::max<int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step));
  }
  return {b.slice(node.input(0), std::move(region))};
}

Values lower_split(Builder& b, const NodeContext& node) {
  const int64_t axis = node.axis(0), total = b.shape(node.input(0))[axis];
  const auto count = static_cast<int64_t>(node.output_count());
  Shape sizes = node.list("split", 1).value_or(Shape());
  if (sizes.empty()) {
    const int64_t parts = std::clamp<int64_t>(node.integer("num_outputs", count), 1, kMany),
                  each = ceil_div(total, parts);
    if (node.opset() < 18 && total % parts != 0)
      fail<ShapeError>("size ", total, " does not split into ", parts, " equal parts");
    for (int64_t i = 0; i < parts; ++i) sizes.push_back(std::clamp<int64_t>(total - i * each, 0, each));
  }
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(b.slice(node.input(0), axis, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total || std::ssize(sizes) < count) {
    fail<ShapeError>("sizes ", sizes, " do not split an axis of size ", total, " into ", count, " outputs");
  }
  return parts;
}

// Extends one axis with its own elements, by gathering them.
Value pad_with_copies(Builder& b, Value x, int64_t axis, int64_t before, int64_t after,
                      std::string_view mode) {
  const int64_t size = b.shape(x)[axis];
  if (before == 0 && after == 0) return x;
  if (size == 0) fail<ShapeError>("axis ", axis, " is empty, so it has nothing to pad with");
  const auto number = [&](int64_t value) { return b.constant(Tensor::scalar(value)); };
  const Value counted = b.iota(DType::kInt64, before + size + after);
  if (mode == "edge") {
    return b.gather(
        x,
        b.binary(Op::kMin, b.binary(Op::kMax, b.sub(counted, number(before)), number(0)), number(size - 1)),
        axis);
  }
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  const Value phase =
      b.binary(Op::kRemainder, b.add(counted, number(period - before % period)), number(period));
  return b.gather(x, mode == "wrap" ? phase : b.binary(Op::kMin, phase, b.sub(number(period), phase)), axis);
}

Values lower_pad(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const Shape pads = node.has(1) ? node.integers_in(1) : node.integers("pads");
  const Axes axes = node.has(3) ? wrap_axes(node.integers_in(3), b.rank(x)) : axis_range(0, b.rank(x));
  if (pads.size() != 2 * axes.size())
    fail<ShapeError>("pads ", pads, " need two values for each of ", axes.size(), " axes");
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  ir::Pads margins = {Shape(b.rank(x)), Shape(b.rank(x))};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i], before = std::clamp(pads[i], -kMaxElements, kMaxElements);
    const int64_t after = std::clamp(pads[i + axes.size()], -kMaxElements, kMaxElements);
    const int64_t cut = std::max<int64_t>(-before, 0),
                  kept = b.shape(x)[axis] - cut + std::min<int64_t>(after, 0);
    const int64_t total = b.shape(x)[axis] + before + after;
    if (total < 0)
      fail<ShapeError>("pads ", pads, " cut more than there is of shape ", b.shape(node.input(0)));
    x = b.slice(x, axis, cut, std::max<int64_t>(kept, 0));
    margins.before[axis] = std::clamp<int64_t>(before, 0, total);
    margins.after[axis] = total - margins.before[axis] - b.shape(x)[axis];
    if (mode != "constant") x = pad_with_copies(b, x, axis, margins.before[axis], margins.after[axis], mode);
  }
  if (mode != "constant") return {x};
  const bool has_fill = node.has(2) && b.type(node.input(2)).size() > 0;
  return {b.pad(x, std::move(margins),
                has_fill ? b.reshape(node.input(2), {}) : b.scalar_like(x, node.number("value", 0)))};
}

Values lower_gather(Builder& b, const NodeContext& node) {
  return {b.gather(node.input(0), node.input(1), node.axis(0))};
}

Values lower_gather_elements(Builder& b, const NodeContext& node) {
  return {b.emit(Op::kGatherElements, {node.input(0), node.input(1)}, ir::AlongAxis{node.axis(0)})};
}

Values lower_gather_nd(Builder& b, const NodeContext& node) {
  return {
      b.emit(Op::kGatherNd, {node.input(0), node.input(1)}, ir::AlongAxis{node.integer("batch_dims", 0)})};
}

Values lower_trilu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t rows = b.shape(x)[wrap_axis(-2, b.rank(x))], columns = b.shape(x).back();
  const Value offset =
      b.sub(b.iota(DType::kInt64, columns), b.reshape(b.iota(DType::kInt64, rows), {rows, 1}));
  const Value diagonal = node.has(1) ? b.reshape(node.input(1), {}) : b.scalar(DType::kInt64, 0);
  const Value kept = node.flag("upper", true) ? b.binary(Op::kLessEqual, diagonal, offset)
                                              : b.binary(Op::kLessEqual, offset, diagonal);
  return {b.select(kept, x, b.scalar_like(x, 0))};
}

Values lower_centre_crop_pad(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const Axes axes = wrap_axes(node.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  const Shape sizes = node.integers_in(1);
  checked_size(sizes);
  if (sizes.size() != axes.size()) fail<ShapeError>("sizes ", sizes, " do not fit axes ", axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extra = sizes[i] - b.shape(x)[axes[i]];
    x = extra < 0 ? b.slice(x, axes[i], -extra / 2, sizes[i])
                  : b.pad(x, axes[i], extra / 2, extra - extra / 2);
  }
  return {x};
}

Values lower_reverse_sequence(Builder& b, const NodeContext& node) {
  const int64_t time = node.integer("time_axis", 0);
  if ((time != 0 && time != 1) || node.integer("batch_axis", 1) != 1 - time)
    fail<ModelError>("time_axis and batch_axis must be 0 and 1, in either order");
  wrap_axis(1, b.rank(node.input(0)));
  const Value x = b.move_axis(node.input(0), time, 0);
  return {b.move_axis(reverse_sequences(b, x, node.input(1, {b.shape(x)[1]})), 0, time)};
}

// The results are sorted even where that is not asked for.
Values lower_top_k(Builder& b, const NodeContext& node) {
  const ir::TopK ranking = {node.axis(-1), node.has(1) ? node.integer_in(1) : node.integer("k"),
                            !node.flag("largest", true)};
  const Value indices = b.emit(Op::kTopK, {node.input(0)}, ranking);
  return {b.emit(Op::kGatherElements, {node.input(0), indices}, ir::AlongAxis{ranking.axis}), indices};
}

}  // namespace

std::span<const Lowering> indexing_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CenterCropPad",
       .since = 18,
       .code = lower_centre_crop_pad,
       .inputs = {2, 2},
       .attributes = "axes:ints",
       .by_value = only_input(1)},
      {.op = "Gather", .since = 1, .code = lower_gather, .inputs = {2, 2}, .attributes = "axis:int"},
      {.op = "GatherElements",
       .since = 11,
       .code = lower_gather_elements,
       .inputs = {2, 2},
       .attributes = "axis:int"},
      {.op = "GatherND",
       .since = 11,
       .code = lower_gather_nd,
       .inputs = {2, 2},
       .attributes = "batch_dims:int"},
      {.op = "Pad", .since = 2, .code = lower_pad, .attributes = "mode:string pads:ints value:float"},
      {.op = "Pad",
       .since = 11,
       .code = lower_pad,
       .inputs = {2, 4},
       .attributes = "mode:string",
       .by_value = only_input(1) | only_input(3)},
      {.op = "ReverseSequence",
       .since = 10,
       .code = lower_reverse_sequence,
       .inputs = {2, 2},
       .attributes = "batch_axis:int time_axis:int"},
      {.op = "Slice", .since = 1, .code = lower_slice, .attributes = "starts:ints ends:ints axes:ints"},
      {.op = "Slice", .since = 10, .code = lower_slice, .inputs = {3, 5}, .by_value = inputs_from(1, 4)},
      {.op = "Split", .since = 2, .code = lower_split, .attributes = "axis:int split:ints", .outputs = kMany},
      {.op = "Split",
       .since = 13,
       .code = lower_split,
       .inputs = {1, 2},
       .attributes = "axis:int num_outputs:int",
       .by_value = only_input(1),
       .outputs = kMany},
      {.op = "TopK", .since = 1, .code = lower_top_k, .attributes = "axis:int k:int", .outputs = 2},
      {.op = "TopK",
       .since = 10,
       .code = lower_top_k,
       .inputs = {2, 2},
       .attributes = "axis:int largest:int sorted:int",
       .by_value = only_input(1),
       .outputs = 2},
      {.op = "Trilu", .since = 14, .code = lower_trilu, .inputs = {1, 2}, .attributes = "upper:int"},
  };
  return kTable;
}

}  // namespace hr::lower
