// TensorFlow's operations on arrays, which TFLite has too, as ONNX nodes. Indices and sizes are int64.
#pragma once

#include "formats/translation/nodes.h"

namespace hr::translation {

/// A size of -1 takes the rest.
Value slice_by_size(const Value& x, const Value& begin, const Value& size);

/// Each mask has a bit for each entry of the lists.
struct StridedSlice {
  Value begin, end, steps;
  int64_t entries;
  int64_t begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask;
  /// The last axes of the data, which the slice does not know of.
  int64_t hidden_axes = 0;
};
Value slice_with_strides(const Value& data, const StridedSlice& slice);

/// A negative index selects nothing.
Value encode_one_hot(const Value& indices, const Value& depth, const Value& on, const Value& off,
                     int64_t axis);

Values split_evenly(const Value& x, int64_t axis, size_t count);
/// One size may be -1, which takes the rest.
Values split_unevenly(const Value& x, int64_t axis, size_t count, const Value& sizes);
Values unstack(const Value& x, int64_t axis, size_t count);

/// `margins` is [axes, 2]. ONNX first lists all pads that come before.
Value onnx_pads(const Value& margins);
/// Mirrors with the edge, for which ONNX has no mode.
Value pad_symmetrically(Value x, const Value& margins, int64_t rank);
Value reverse_along(const Value& x, const Value& axes);

/// The condition lines up with the first axes, so it may have one element for each row.
Value where_by_rows(const Value& condition, const Value& yes, const Value& no);
/// It has the sign of the divisor.
Value floor_remainder(const Value& a, const Value& b);
Value floor_quotient(const Value& a, const Value& b);

}  // namespace hr::translation
