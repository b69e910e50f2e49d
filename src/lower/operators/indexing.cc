// Operators that pick, cut or extend parts of their input.
#include "lower/operators/indexing.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// Narrows one axis of `region` as Python's [start:end:step] would.
void narrow_axis(ir::Region& region, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail<ShapeError>("a step is 0");
  const int64_t size = region.sizes[axis];
  if (size == 0) return;
  step = std::clamp(step, -kMaxElements, kMaxElements);
  if (start < 0) start += size;
  if (end < 0) end += size;
  int64_t distance = 0;
  if (step > 0) {
    start = std::clamp<int64_t>(start, 0, size);
    distance = std::clamp<int64_t>(end, 0, size) - start;
  } else {
    start = std::clamp<int64_t>(start, 0, size - 1);
    distance = start - std::clamp<int64_t>(end, -1, size - 1);
  }
  region.starts[axis] = start;
  region.steps[axis] = step;
  region.sizes[axis] = ceil_div(std::max<int64_t>(distance, 0), std::abs(step));
}

Values lower_slice(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Shape starts = node.has(1) ? node.integers_in(1) : node.integers("starts");
  const Shape ends = node.has(2) ? node.integers_in(2) : node.integers("ends");
  const Axes axes = wrap_axes(node.list("axes", 3).value_or(axis_range(0, std::ssize(starts))), b.rank(x));
  const Shape steps = node.has(4) ? node.integers_in(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail<ShapeError>("starts ", starts, ", ends ", ends, ", axes ", axes, " and steps ", steps,
                     " differ in length");
  }
  ir::Region region = ir::whole(b.shape(x));
  for (size_t i = 0; i < axes.size(); ++i) narrow_axis(region, axes[i], starts[i], ends[i], steps[i]);
  return {b.slice(x, std::move(region))};
}

// From opset 18 on, the last parts may be smaller.
Shape equal_parts(const NodeContext& node, int64_t total) {
  const auto outputs = static_cast<int64_t>(node.output_count());
  const int64_t parts = std::clamp<int64_t>(node.integer("num_outputs", outputs), 1, kMany);
  if (node.opset() < 18 && total % parts != 0)
    fail<ShapeError>("size ", total, " does not split into ", parts, " equal parts");
  const int64_t each = ceil_div(total, parts);
  Shape sizes;
  for (int64_t i = 0; i < parts; ++i) sizes.push_back(std::clamp<int64_t>(total - i * each, 0, each));
  return sizes;
}

Values lower_split(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(0);
  const int64_t total = b.shape(x)[axis];
  Shape sizes = node.list("split", 1).value_or(Shape());
  if (sizes.empty()) sizes = equal_parts(node, total);
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(b.slice(x, axis, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total || sizes.size() < node.output_count()) {
    fail<ShapeError>("sizes ", sizes, " do not split an axis of size ", total, " into ", node.output_count(),
                     " outputs");
  }
  return parts;
}

// Extends one axis with its own elements, by gathering them.
Value pad_with_copies(Builder& b, Value x, int64_t axis, int64_t before, int64_t after,
                      std::string_view mode) {
  const int64_t size = b.shape(x)[axis];
  if (before == 0 && after == 0) return x;
  if (size == 0) fail<ShapeError>("axis ", axis, " is empty, so it has nothing to pad with");
  const Value position = b.iota(DType::kInt64, before + size + after);
  if (mode == "edge") {
    const Value source = b.sub(position, b.integer(before));
    return b.gather(x, b.min(b.max(source, b.integer(0)), b.integer(size - 1)), axis);
  }
  // A reflection repeats once it has gone there and back.
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  const Value shifted = b.add(position, b.integer(period - before % period));
  const Value phase = b.binary(Op::kRemainder, shifted, b.integer(period));
  return b.gather(x, mode == "wrap" ? phase : b.min(phase, b.sub(b.integer(period), phase)), axis);
}

Values lower_pad(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t rank = b.rank(x);
  const Shape pads = node.has(1) ? node.integers_in(1) : node.integers("pads");
  const Axes axes = node.has(3) ? wrap_axes(node.integers_in(3), rank) : axis_range(0, rank);
  if (pads.size() != 2 * axes.size())
    fail<ShapeError>("pads ", pads, " need two values for each of ", axes.size(), " axes");
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});

  ir::Pads margins = {.before = Shape(rank), .after = Shape(rank)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const int64_t before = std::clamp(pads[i], -kMaxElements, kMaxElements);
    const int64_t after = std::clamp(pads[i + axes.size()], -kMaxElements, kMaxElements);
    const int64_t total = before + shape[axis] + after;
    if (total < 0) fail<ShapeError>("pads ", pads, " cut more than there is of shape ", shape);
    // A negative pad cuts.
    const int64_t cut_before = std::max<int64_t>(-before, 0);
    const int64_t cut_after = std::max<int64_t>(-after, 0);
    const int64_t kept = std::max<int64_t>(shape[axis] - cut_before - cut_after, 0);
    x = b.slice(x, axis, cut_before, kept);
    margins.before[axis] = std::clamp<int64_t>(before, 0, total);
    margins.after[axis] = total - margins.before[axis] - kept;
    if (mode != "constant") x = pad_with_copies(b, x, axis, margins.before[axis], margins.after[axis], mode);
  }
  if (mode != "constant") return {x};
  const bool has_fill = node.has(2) && b.type(node.input(2)).size() > 0;
  const Value fill = has_fill ? b.reshape(node.input(2), {}) : b.scalar_like(x, node.number("value", 0));
  return {b.pad(x, std::move(margins), fill)};
}

Values lower_gather(Builder& b, const NodeContext& node) {
  return {b.gather(node.input(0), node.input(1), node.axis(0))};
}

Values lower_gather_elements(Builder& b, const NodeContext& node) {
  return {b.emit(Op::kGatherElements, {node.input(0), node.input(1)}, ir::AlongAxis{node.axis(0)})};
}

Values lower_gather_nd(Builder& b, const NodeContext& node) {
  const int64_t batch_axes = node.integer("batch_dims", 0);
  return {b.emit(Op::kGatherNd, {node.input(0), node.input(1)}, ir::AlongAxis{batch_axes})};
}

Values lower_trilu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t rows = b.shape(x)[wrap_axis(-2, b.rank(x))];
  const int64_t columns = b.shape(x).back();
  const Value diagonal = b.sub(b.iota(DType::kInt64, columns), count_along(b, rows, 0, 2));
  const Value bound = node.has(1) ? b.reshape(node.input(1), {}) : b.integer(0);
  const Value is_kept =
      node.flag("upper", true) ? b.less_equal(bound, diagonal) : b.less_equal(diagonal, bound);
  return {b.select(is_kept, x, b.scalar_like(x, 0))};
}

Values lower_centre_crop_pad(Builder& b, const NodeContext& node) {
  Value x = node.input(0);
  const Axes axes = wrap_axes(node.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  const Shape sizes = node.integers_in(1);
  checked_size(sizes);
  if (sizes.size() != axes.size()) fail<ShapeError>("sizes ", sizes, " do not fit axes ", axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - b.shape(x)[axes[i]];
    if (growth < 0) {
      x = b.slice(x, axes[i], -growth / 2, sizes[i]);
    } else {
      x = b.pad(x, axes[i], growth / 2, growth - growth / 2);
    }
  }
  return {x};
}

Values lower_reverse_sequence(Builder& b, const NodeContext& node) {
  const int64_t time_axis = node.integer("time_axis", 0);
  if ((time_axis != 0 && time_axis != 1) || node.integer("batch_axis", 1) != 1 - time_axis)
    fail<ModelError>("time_axis and batch_axis must be 0 and 1, in either order");
  const Value x = node.input(0);
  wrap_axis(1, b.rank(x));  // Refuses a rank below 2.
  const Value lengths = node.input(1, {b.shape(x)[1 - time_axis]});
  return {b.move_axis(reverse_sequences(b, b.move_axis(x, time_axis, 0), lengths), 0, time_axis)};
}

// The results are sorted even where that is not asked for.
Values lower_top_k(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const ir::TopK top_k = {.axis = node.axis(-1),
                          .count = node.has(1) ? node.integer_in(1) : node.integer("k"),
                          .smallest = !node.flag("largest", true)};
  const Value indices = b.emit(Op::kTopK, {x}, top_k);
  return {b.emit(Op::kGatherElements, {x, indices}, ir::AlongAxis{top_k.axis}), indices};
}

}  // namespace

Value reverse_sequences(Builder& b, Value x, Value lengths) {
  const Shape& shape = b.shape(x);
  const int64_t steps = shape[0];
  const int64_t batch = shape[1];
  const Value step = count_along(b, steps, 0, 2);
  const Value ends = b.cast(lengths, DType::kInt64);
  const Value source_step = b.select(b.less(step, ends), b.sub(b.add(ends, -1), step), step);
  const Value source_row = b.add(b.mul(source_step, b.integer(batch)), b.iota(DType::kInt64, batch));
  return b.gather(b.reshape(x, joined({steps * batch}, part_of(shape, 2))), source_row, 0);
}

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
