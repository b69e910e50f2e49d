#include "formats/translation/arrays.h"

#include <algorithm>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"

namespace hr::translation {
namespace {

// As a bound of a Slice, which clamps it.
constexpr double kPastTheEnd = 0x1p62;

// What the masks say. Axes count once the new ones are added, and those after the ellipsis count from the
// end.
struct SliceMasks {
  Axes new_axes, dropped_axes;
  // The rest has an element for each entry that slices an axis.
  Axes entries, axes;
  std::vector<bool> ignores_begin, ignores_end, is_single_index;
};

SliceMasks read_slice_masks(const StridedSlice& slice) {
  if (slice.entries > 31)
    fail<ModelError>("it has ", slice.entries, " entries, but its masks hold at most 31");
  SliceMasks masks;
  bool is_after_ellipsis = false;
  for (int64_t entry = 0; entry < slice.entries; ++entry) {
    const auto is_set = [&](int64_t mask) { return ((mask >> entry) & 1) != 0; };
    const int64_t axis = is_after_ellipsis ? entry - slice.entries - slice.hidden_axes : entry;
    if (is_set(slice.ellipsis_mask)) {
      is_after_ellipsis = true;
    } else if (is_set(slice.new_axis_mask)) {
      masks.new_axes.push_back(axis);
    } else {
      masks.entries.push_back(entry);
      masks.axes.push_back(axis);
      masks.ignores_begin.push_back(is_set(slice.begin_mask));
      masks.ignores_end.push_back(is_set(slice.end_mask));
      masks.is_single_index.push_back(is_set(slice.shrink_axis_mask));
      if (is_set(slice.shrink_axis_mask)) masks.dropped_axes.push_back(axis);
    }
  }
  return masks;
}

}  // namespace

Value slice_by_size(const Value& x, const Value& begin, const Value& size) {
  const Value end = where(is_negative(size), size.constant_like(kPastTheEnd), begin + size);
  return op("Slice", {x, begin, end});
}

Value slice_with_strides(const Value& data, const StridedSlice& slice) {
  const SliceMasks masks = read_slice_masks(slice);
  Value x = unsqueeze(data, masks.new_axes);
  if (masks.axes.empty()) return x;
  const Value given_begin = gather(slice.begin, masks.entries);
  const Value given_end = gather(slice.end, masks.entries);
  const Value given_steps = gather(slice.steps, masks.entries);

  const Value is_single_index = constant(x, Tensor::of(masks.is_single_index));
  const Value steps = where(is_single_index, given_steps.constant_like(1), given_steps);
  const Value open_end = op("Sign", {steps}) * kPastTheEnd;
  const Value begin =
      where(constant(x, Tensor::of(masks.ignores_begin)), at_least(-open_end, 0), given_begin);
  const Value range_end = where(constant(x, Tensor::of(masks.ignores_end)), open_end, given_end);
  const Value index_end = where(op("Equal", {begin, begin.constant_like(-1)}), open_end, begin + 1);
  const Value end = where(is_single_index, index_end, range_end);

  // Going back from before the start gives nothing, where ONNX would take the first element.
  const Value is_before_start = is_negative(begin + gather(shape_of(x), masks.axes));
  const Value is_empty = op("And", {is_negative(steps), is_before_start});
  const Value y = op("Slice", {x, begin, where(is_empty, begin * 0, end), masks.axes, steps});
  return squeeze(y, masks.dropped_axes);
}

Value encode_one_hot(const Value& indices, const Value& depth, const Value& on, const Value& off,
                     int64_t axis) {
  const Value size = as_scalar(depth);
  // ONNX would count a negative index from the end.
  const Value places = where(is_negative(indices), size, indices);
  const Value is_hot = op("OneHot", {places, size, Tensor::of<float>({0, 1})}, {{"axis", axis}});
  return where(cast(is_hot, DType::kBool), as_scalar(on), as_scalar(off));
}

Values split_evenly(const Value& x, int64_t axis, size_t count) {
  const Value size = size_along(x, axis) / static_cast<double>(count);
  const Value sizes = op("Expand", {size, Shape{static_cast<int64_t>(count)}});
  return multi_op("Split", {x, sizes}, count, {{"axis", axis}});
}

Values split_unevenly(const Value& x, int64_t axis, size_t count, const Value& sizes) {
  const Value rest = size_along(x, axis) - reduce("Sum", at_least(sizes, 0), {0});
  return multi_op("Split", {x, where(is_negative(sizes), rest, sizes)}, count, {{"axis", axis}});
}

Values unstack(const Value& x, int64_t axis, size_t count) {
  Values parts = split_evenly(x, axis, count);
  for (Value& part : parts) part = squeeze(part, {axis});
  return parts;
}

Value onnx_pads(const Value& margins) { return flatten(transpose(margins, {1, 0})); }

Value pad_symmetrically(Value x, const Value& margins, int64_t rank) {
  for (int64_t axis = 0; axis < std::min<int64_t>(rank, kMaxRank); ++axis) {
    const Value both = pick(margins, axis);
    const Value size = size_along(x, axis);
    const Value position = iota(size + reduce("Sum", both, {0})) - slice(both, 0, 1);
    const Value mirrored_at_start = op("Max", {position, -1 - position});
    x = gather(x, op("Min", {mirrored_at_start, size * 2 - 1 - position}), axis);
  }
  return x;
}

Value reverse_along(const Value& x, const Value& axes) {
  const Value listed = flatten(axes);
  const Value minus_ones = listed * 0 - 1;
  return op("Slice", {x, minus_ones, minus_ones * kPastTheEnd, listed, minus_ones});
}

Value where_by_rows(const Value& condition, const Value& yes, const Value& no) {
  const Value ones = shape_after(yes, condition) * 0 + 1;
  return where(reshape(condition, concat({shape_of(condition), ones})), yes, no);
}

Value floor_remainder(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return op("Mod", {a, b});
  const Value remainder = op("Mod", {a, b}, {{"fmod", 1}});
  return where(is_negative(op("Sign", {remainder}) * b), remainder + b, remainder);
}

Value floor_quotient(const Value& a, const Value& b) {
  return is_float(a.dtype()) ? op("Floor", {a / b}) : (a - floor_remainder(a, b)) / b;
}

}  // namespace hr::translation
