// Operators that pick, cut or extend parts of their input.
#include <algorithm>

#include "base/fail.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

Values lower_slice(Builder& b, const Call& call) {
  const Shape& shape = b.shape(call.input(0));
  const Shape starts = call.has(1) ? call.integers_in(1) : call.integers("starts");
  const Shape ends = call.has(2) ? call.integers_in(2) : call.integers("ends");
  const Axes axes =
      wrap_axes(call.list("axes", 3).value_or(axis_range(0, std::ssize(starts))), std::ssize(shape));
  const Shape steps = call.has(4) ? call.integers_in(4) : Shape(starts.size(), 1);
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
  return {b.slice(call.input(0), std::move(region))};
}

Values lower_split(Builder& b, const Call& call) {
  const int64_t axis = call.axis(0), total = b.shape(call.input(0))[axis];
  const auto count = static_cast<int64_t>(call.output_count());
  Shape sizes = call.list("split", 1).value_or(Shape());
  if (sizes.empty()) {
    const int64_t parts = std::clamp<int64_t>(call.integer("num_outputs", count), 1, kMany),
                  each = ceil_div(total, parts);
    if (call.opset() < 18 && total % parts != 0)
      fail<ShapeError>("size ", total, " does not split into ", parts, " equal parts");
    for (int64_t i = 0; i < parts; ++i) sizes.push_back(std::clamp<int64_t>(total - i * each, 0, each));
  }
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(b.slice(call.input(0), axis, start, size));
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

Values lower_pad(Builder& b, const Call& call) {
  Value x = call.input(0);
  const Shape pads = call.has(1) ? call.integers_in(1) : call.integers("pads");
  const Axes axes = call.has(3) ? wrap_axes(call.integers_in(3), b.rank(x)) : axis_range(0, b.rank(x));
  if (pads.size() != 2 * axes.size())
    fail<ShapeError>("pads ", pads, " need two values for each of ", axes.size(), " axes");
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  ir::Pads margins = {Shape(b.rank(x)), Shape(b.rank(x))};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i], before = std::clamp(pads[i], -kMaxElements, kMaxElements);
    const int64_t after = std::clamp(pads[i + axes.size()], -kMaxElements, kMaxElements);
    const int64_t cut = std::max<int64_t>(-before, 0),
                  kept = b.shape(x)[axis] - cut + std::min<int64_t>(after, 0);
    const int64_t total = b.shape(x)[axis] + before + after;
    if (total < 0)
      fail<ShapeError>("pads ", pads, " cut more than there is of shape ", b.shape(call.input(0)));
    x = b.slice(x, axis, cut, std::max<int64_t>(kept, 0));
    margins.before[axis] = std::clamp<int64_t>(before, 0, total);
    margins.after[axis] = total - margins.before[axis] - b.shape(x)[axis];
    if (mode != "constant") x = pad_with_copies(b, x, axis, margins.before[axis], margins.after[axis], mode);
  }
  if (mode != "constant") return {x};
  const bool has_fill = call.has(2) && b.type(call.input(2)).size() > 0;
  return {b.pad(x, std::move(margins),
                has_fill ? b.reshape(call.input(2), {}) : b.scalar_like(x, call.number("value", 0)))};
}

Values lower_gather(Builder& b, const Call& call) {
  return {b.gather(call.input(0), call.input(1), call.axis(0))};
}

Values lower_gather_elements(Builder& b, const Call& call) {
  return {b.emit(Op::kGatherElements, {call.input(0), call.input(1)}, ir::AlongAxis{call.axis(0)})};
}

Values lower_gather_nd(Builder& b, const Call& call) {
  return {
      b.emit(Op::kGatherNd, {call.input(0), call.input(1)}, ir::AlongAxis{call.integer("batch_dims", 0)})};
}

Values lower_trilu(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const int64_t rows = b.shape(x)[wrap_axis(-2, b.rank(x))], columns = b.shape(x).back();
  const Value offset =
      b.sub(b.iota(DType::kInt64, columns), b.reshape(b.iota(DType::kInt64, rows), {rows, 1}));
  const Value diagonal = call.has(1) ? b.reshape(call.input(1), {}) : b.scalar(DType::kInt64, 0);
  const Value kept = call.flag("upper", true) ? b.binary(Op::kLessEqual, diagonal, offset)
                                              : b.binary(Op::kLessEqual, offset, diagonal);
  return {b.select(kept, x, b.scalar_like(x, 0))};
}

Values lower_centre_crop_pad(Builder& b, const Call& call) {
  Value x = call.input(0);
  const Axes axes = wrap_axes(call.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  const Shape sizes = call.integers_in(1);
  checked_size(sizes);
  if (sizes.size() != axes.size()) fail<ShapeError>("sizes ", sizes, " do not fit axes ", axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extra = sizes[i] - b.shape(x)[axes[i]];
    x = extra < 0 ? b.slice(x, axes[i], -extra / 2, sizes[i])
                  : b.pad(x, axes[i], extra / 2, extra - extra / 2);
  }
  return {x};
}

Values lower_reverse_sequence(Builder& b, const Call& call) {
  const int64_t time = call.integer("time_axis", 0);
  if ((time != 0 && time != 1) || call.integer("batch_axis", 1) != 1 - time)
    fail<ModelError>("time_axis and batch_axis must be 0 and 1, in either order");
  wrap_axis(1, b.rank(call.input(0)));
  const Value x = b.move_axis(call.input(0), time, 0);
  return {b.move_axis(reverse_sequences(b, x, call.input(1, {b.shape(x)[1]})), 0, time)};
}

// The results are sorted even where that is not asked for.
Values lower_top_k(Builder& b, const Call& call) {
  const ir::TopK ranking = {call.axis(-1), call.has(1) ? call.integer_in(1) : call.integer("k"),
                            !call.flag("largest", true)};
  const Value indices = b.emit(Op::kTopK, {call.input(0)}, ranking);
  return {b.emit(Op::kGatherElements, {call.input(0), indices}, ir::AlongAxis{ranking.axis}), indices};
}

}  // namespace

std::span<const Lowering> indexing_lowerings() {
  static constexpr Lowering kTable[] = {
      {"CenterCropPad", 18, lower_centre_crop_pad, {2, 2}, "axes:I", only_input(1)},
      {"Gather", 1, lower_gather, {2, 2}, "axis:i"},
      {"GatherElements", 11, lower_gather_elements, {2, 2}, "axis:i"},
      {"GatherND", 11, lower_gather_nd, {2, 2}, "batch_dims:i"},
      {"Pad", 2, lower_pad, {1, 1}, "mode:s pads:I value:f"},
      {"Pad", 11, lower_pad, {2, 4}, "mode:s", only_input(1) | only_input(3)},
      {"ReverseSequence", 10, lower_reverse_sequence, {2, 2}, "batch_axis:i time_axis:i"},
      {"Slice", 1, lower_slice, {1, 1}, "starts:I ends:I axes:I"},
      {"Slice", 10, lower_slice, {3, 5}, "", inputs_from(1, 4)},
      {"Split", 2, lower_split, {1, 1}, "axis:i split:I", 0, kMany},
      {"Split", 13, lower_split, {1, 2}, "axis:i num_outputs:i", only_input(1), kMany},
      {"TopK", 1, lower_top_k, {1, 1}, "axis:i k:i", 0, 2},
      {"TopK", 10, lower_top_k, {2, 2}, "axis:i largest:i sorted:i", only_input(1), 2},
      {"Trilu", 14, lower_trilu, {1, 2}, "upper:i"},
  };
  return kTable;
}

}  // namespace hr::lower
