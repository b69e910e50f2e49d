// Operators that read or write by index.
#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/options.h"
#include "formats/tflite/rule.h"
#include "formats/translation/arrays.h"

namespace hr::tflite {
namespace {

Values slice_rule(const OperatorContext& ctx) {
  return {slice_by_size(ctx.input(0), ctx.as_int64(1), ctx.as_int64(2))};
}

Values strided_slice(const OperatorContext& ctx) {
  using Options = StridedSliceOptions;
  const Value begin = ctx.as_int64(1);
  const StridedSlice slice = {.begin = begin,
                              .end = ctx.flag(Options::kOffset) ? begin + ctx.as_int64(2) : ctx.as_int64(2),
                              .steps = ctx.as_int64(3),
                              .entries = ctx.declared_size(1, 0),
                              .begin_mask = ctx.integer(Options::kBeginMask),
                              .end_mask = ctx.integer(Options::kEndMask),
                              .ellipsis_mask = ctx.integer(Options::kEllipsisMask),
                              .new_axis_mask = ctx.integer(Options::kNewAxisMask),
                              .shrink_axis_mask = ctx.integer(Options::kShrinkAxisMask),
                              .hidden_axes = ctx.is_complex(0) ? 1 : 0};
  return {slice_with_strides(ctx.input(0), slice)};
}

// A constant table may be large, so it stays in its stored type, and only what is read is converted.
Value table_input(const OperatorContext& ctx, size_t input) {
  return ctx.tensor(input).constant ? ctx.stored(input) : ctx.input(input);
}

Values gather_rule(const OperatorContext& ctx) {
  const Value x = table_input(ctx, 0);
  const Value indices = ctx.as_int64(1);
  int64_t axis = ctx.integer(GatherOptions::kAxis);
  int64_t batch_axes = ctx.integer(GatherOptions::kBatchDims);
  if (batch_axes == 0) return {gather(x, indices, axis)};

  const int64_t rank = ctx.declared_rank(0);
  if (axis < 0) axis += rank;
  if (batch_axes < 0) batch_axes += ctx.declared_rank(1);
  const int64_t index_axes = ctx.declared_rank(1) - batch_axes;
  if (batch_axes < 0 || batch_axes > axis || axis >= rank || index_axes < 0)
    fail<ModelError>("axis ", axis, " and ", batch_axes, " batch axes do not fit shape ",
                     ctx.tensor(0).shape);
  // GatherND has batch axes, but indexes only the axes that follow them.
  const Value moved = transpose(x, moving_axes(rank, axis, 1, batch_axes));
  const Value y = op("GatherND", {moved, unsqueeze(indices, {-1})}, {{"batch_dims", batch_axes}});
  return {transpose(y, moving_axes(rank - 1 + index_axes, batch_axes, index_axes, axis))};
}

Values gather_nd(const OperatorContext& ctx) {
  return {op("GatherND", {table_input(ctx, 0), ctx.as_int64(1)})};
}

Values embedding_lookup(const OperatorContext& ctx) {
  const Value ids = ctx.as_int64(0);
  const Value rows = gather(table_input(ctx, 1), ids);
  const TensorSpec& table = ctx.tensor(1).spec;
  if (!table.quantisation || !is_float(ctx.result().spec.dtype)) return {rows};
  if (table.quantisation->axis != 0) throw Unsupported("with a table that is quantised by columns");

  Value scales = constant(ids, Tensor::of(table.quantisation->scales));
  if (ctx.tensor(1).is_quantised_per_channel())
    scales = unsqueeze(gather(scales, ids), axis_range(1, ctx.declared_rank(1)));
  // TFLite reads these as int8 with no zero point, whatever they are declared as.
  const Value integers = cast(as_stored(rows, table.dtype), DType::kInt8);
  return {cast(integers, DType::kFloat32) * scales};
}

Values scatter_nd(const OperatorContext& ctx) {
  const Value updates = ctx.stored(1);
  const Value zeros = filled(updates, 0, ctx.as_int64(2));
  const char* reduction = updates.dtype() == DType::kBool ? "max" : "add";
  return {op("ScatterND", {zeros, ctx.as_int64(0), updates}, {{"reduction", reduction}})};
}

Values sparse_to_dense(const OperatorContext& ctx) {
  enum Input : uint8_t { kIndices, kShape, kValues, kDefault };
  const Value shape = ctx.as_int64(kShape);
  const Value indices = reshape(ctx.as_int64(kIndices), concat({Shape{-1}, shape_of(shape)}));
  const Value background = op("Expand", {as_scalar(ctx.input(kDefault)), shape});
  const Value values = op("Expand", {ctx.input(kValues), size_along(indices, 0)});
  return {op("ScatterND", {background, indices, values})};
}

// Whether the file declares that the update is as large as the data along `axis`.
bool update_spans_axis(const OperatorContext& ctx, int64_t axis) {
  if (axis >= ctx.declared_rank(0) || axis >= ctx.declared_rank(1)) return false;
  const Dim& of_data = ctx.tensor(0).spec.shape->at(axis);
  return of_data.size && of_data == ctx.tensor(1).spec.shape->at(axis);
}

// By computed indices, so that a new start needs no new plan.
Values dynamic_update_slice(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  const Value update = ctx.input(1);
  const Value start = op("Min", {at_least(ctx.as_int64(2), 0), shape_of(x) - shape_of(update)});
  // The last axes need no indices where the update spans them. The first always gets some, because it may be
  // a batch that is larger than the file declares.
  int64_t indexed_axes = std::min<int64_t>(ctx.declared_size(2, 0), kMaxRank);
  while (indexed_axes > 1 && update_spans_axis(ctx, indexed_axes - 1)) --indexed_axes;
  if (indexed_axes == 0) return {update};

  const Value coordinate_shape = concat({shape_of(update, 0, indexed_axes), Shape{1}});
  Arguments coordinates;
  for (int64_t axis = 0; axis < indexed_axes; ++axis) {
    const Value positions = iota(size_along(update, axis)) + pick(start, axis);
    const Value along_axis = unsqueeze(positions, axis_range(1, indexed_axes + 1 - axis));
    coordinates.emplace_back(op("Expand", {along_axis, coordinate_shape}));
  }
  return {op("ScatterND", {x, concat(coordinates, -1), update})};
}

// The values, and for each input element the index of its value.
Values unique_rule(const OperatorContext& ctx) {
  const Values results = multi_op("Unique", {ctx.input(0)}, 3, {{"sorted", 0}});
  return {results[0], results[2]};
}

Values top_k(const OperatorContext& ctx) {
  return multi_op("TopK", {ctx.input(0), flatten(ctx.as_int64(1))}, 2);
}

Values where_rule(const OperatorContext& ctx) { return {transpose(op("NonZero", {ctx.stored(0)}), {1, 0})}; }

Values one_hot(const OperatorContext& ctx) {
  enum Input : uint8_t { kIndices, kDepth, kOnValue, kOffValue };
  return {encode_one_hot(ctx.as_int64(kIndices), ctx.as_int64(kDepth), ctx.input(kOnValue),
                         ctx.input(kOffValue), ctx.integer(OneHotOptions::kAxis))};
}

Value diagonal_mask(const Value& rows, const Value& columns) {
  return op("Equal", {unsqueeze(iota(rows), {1}), iota(columns)});
}

Values matrix_diag(const OperatorContext& ctx) {
  const Value x = ctx.stored(0);
  const Value size = size_along(x, -1);
  return {where(diagonal_mask(size, size), unsqueeze(x, {-1}), x.constant_like(0))};
}

Values matrix_set_diag(const OperatorContext& ctx) {
  const Value x = ctx.input(0);
  const Value diagonal = ctx.input(1);
  const Value rows = size_along(x, -2);
  const Value pads = concat({Shape{0}, rows - size_along(diagonal, -1)});
  const Value per_row = op("Pad", {diagonal, pads, Value(), Shape{-1}});
  return {where(diagonal_mask(rows, size_along(x, -1)), unsqueeze(per_row, {-1}), x)};
}

// A segment that gets no data holds `neutral`.
Values reduce_segments(const OperatorContext& ctx, const char* reduction, double neutral) {
  const Value x = ctx.input(0);
  const Value ids = ctx.as_int64(1);
  // Without a count, the largest id tells. The -1 stands in for it if there is none.
  const Value count =
      ctx.has(2) ? flatten(ctx.as_int64(2)) : reduce("Max", concat({flatten(ids), Shape{-1}}), {0}) + 1;
  // Negative ids go to one more segment, which is dropped.
  const Value initial = filled(x, neutral, concat({count + 1, shape_after(x, ids)}));
  const Value indices = unsqueeze(where(is_negative(ids), pick(count, 0), ids), {-1});
  return {slice(op("ScatterND", {initial, indices, x}, {{"reduction", reduction}}), 0, -1)};
}

std::pair<double, double> range_of_data(const OperatorContext& ctx) {
  const DType dtype = ctx.input(0).dtype();
  if (size_of(dtype) > 4) throw Unsupported("on 64-bit data");
  return hr::range_of(dtype);
}

Values segment_sum(const OperatorContext& ctx) { return reduce_segments(ctx, "add", 0); }
Values segment_product(const OperatorContext& ctx) { return reduce_segments(ctx, "mul", 1); }
Values segment_max(const OperatorContext& ctx) {
  return reduce_segments(ctx, "max", range_of_data(ctx).first);
}
Values segment_min(const OperatorContext& ctx) {
  return reduce_segments(ctx, "min", range_of_data(ctx).second);
}

}  // namespace

std::span<const Rule> indexing_rules() {
  static constexpr Rule kRules[] = {
      {"DYNAMIC_UPDATE_SLICE", dynamic_update_slice},
      {"EMBEDDING_LOOKUP", embedding_lookup},
      {"GATHER", gather_rule, GatherOptions::kTag},
      {"GATHER_ND", gather_nd},
      {"MATRIX_DIAG", matrix_diag},
      {"MATRIX_SET_DIAG", matrix_set_diag},
      {"ONE_HOT", one_hot, OneHotOptions::kTag},
      {"SCATTER_ND", scatter_nd},
      {"SEGMENT_SUM", segment_sum},
      {"SLICE", slice_rule},
      {"SPARSE_TO_DENSE", sparse_to_dense},
      {"STRIDED_SLICE", strided_slice, StridedSliceOptions::kTag},
      {"TOPK_V2", top_k},
      {"UNIQUE", unique_rule},
      {"UNSORTED_SEGMENT_MAX", segment_max},
      {"UNSORTED_SEGMENT_MIN", segment_min},
      {"UNSORTED_SEGMENT_PROD", segment_product},
      {"UNSORTED_SEGMENT_SUM", segment_sum},
      {"WHERE", where_rule},
  };
  return kRules;
}

}  // namespace hr::tflite
