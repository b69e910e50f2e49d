// Operators that read or write by index.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

constexpr double kPastTheEnd = 0x1p62;

Value is_negative(const Value& x) { return less(x, x.constant_like(0)); }

Values slice(const Call& call) {
  const Value begin = call.integers(1), size = call.integers(2);
  return {
      op("Slice", {call[0], begin, where(is_negative(size), size.constant_like(kPastTheEnd), begin + size)})};
}

// New axes are added first, so that each entry is about one axis. Those after the ellipsis count from the
// end.
Values strided_slice(const Call& call) {
  enum Mask : uint8_t { kFromStart, kToEnd, kEllipsis, kNewAxis, kShrinks };
  const int64_t count = call.size(1, 0), pairs = call.tensor(0).kind == TensorInfo::kComplex ? 1 : 0;
  if (count > 31) fail<ModelError>("it has ", count, " entries, but its masks hold at most 31");
  Axes entries, axes, added, dropped;
  std::vector<bool> from_start, to_end, shrinks;
  for (int64_t i = 0, axis = 0; i < count; ++i, ++axis) {
    const auto has = [&](Mask mask) { return (call.integer(mask) >> i & 1) != 0; };
    if (has(kEllipsis)) {
      axis = i - count - pairs;
    } else if (has(kNewAxis)) {
      added.push_back(axis);
    } else {
      entries.push_back(i), axes.push_back(axis);
      from_start.push_back(has(kFromStart)), to_end.push_back(has(kToEnd)), shrinks.push_back(has(kShrinks));
      if (has(kShrinks)) dropped.push_back(axis);
    }
  }
  const Value x = unsqueeze(call[0], added);
  if (axes.empty()) return {x};
  const auto list = [&](size_t input) { return op("Gather", {call.integers(input), entries}); };
  const auto mask = [&](const std::vector<bool>& bits) { return constant(x, Tensor::of(bits)); };
  const Value steps = where(mask(shrinks), list(3).constant_like(1), list(3)),
              far = op("Sign", {steps}) * kPastTheEnd;
  const Value begin = where(mask(from_start), at_least(-far, 0), list(1));
  const Value end = where(mask(to_end), far, call.flag(5) ? list(1) + list(2) : list(2));
  const Value next = where(op("Equal", {begin, begin.constant_like(-1)}), far, begin + 1);
  // Going back from before the start gives nothing, where ONNX would take the first element.
  const Value is_past = op("And", {is_negative(steps), is_negative(begin + op("Gather", {sizes(x), axes}))});
  return {squeeze(
      op("Slice", {x, begin, where(is_past, begin * 0, where(mask(shrinks), next, end)), axes, steps}),
      dropped)};
}

// `count` axes, from `from` on, moved to start at `to`.
Axes moving(int64_t rank, int64_t from, int64_t count, int64_t to) {
  Axes order = axis_range(0, rank);
  const auto at = [&](int64_t axis) { return order.begin() + axis; };
  to < from ? std::rotate(at(to), at(from), at(from + count))
            : std::rotate(at(from), at(from + count), at(to + count));
  return order;
}

// A large table stays in its own type.
Value table_in(const Call& call, size_t input) {
  return call.tensor(input).constant ? call.stored(input) : call[input];
}

Values gather(const Call& call) {
  const Value x = table_in(call, 0), indices = call.integers(1);
  if (call.integer(1) == 0) return {op("Gather", {x, indices}, {{"axis", call.integer(0)}})};
  const int64_t rank = call.rank(0), axis = call.integer(0) + (call.integer(0) < 0 ? rank : 0),
                batch = call.integer(1) + (call.integer(1) < 0 ? call.rank(1) : 0),
                picked = call.rank(1) - batch;
  if (batch < 0 || batch > axis || axis >= rank || picked < 0)
    fail<ModelError>("axis ", axis, " and ", batch, " batch axes do not fit shape ", call.tensor(0).shape);
  const Value rows = op("GatherND", {transpose(x, moving(rank, axis, 1, batch)), unsqueeze(indices, {-1})},
                        {{"batch_dims", batch}});
  return {transpose(rows, moving(rank - 1 + picked, batch, picked, axis))};
}

Values embedding_lookup(const Call& call) {
  const Value ids = call.integers(0), rows = op("Gather", {table_in(call, 1), ids});
  const std::optional<Quantisation>& grid = call.tensor(1).spec.quantisation;
  if (!grid || !is_float(call.result().spec.dtype)) return {rows};
  if (grid->axis != 0) throw Unsupported("with a table that is quantised by columns");
  const Value scales = constant(ids, Tensor::of(grid->scales));
  // TFLite reads these as int8 with no zero point, whatever they are declared as.
  return {cast(cast(as_stored(rows, call.tensor(1).spec.dtype), DType::kInt8), DType::kFloat32) *
          (grid->scales.size() > 1 ? unsqueeze(op("Gather", {scales, ids}), axis_range(1, call.rank(1)))
                                   : scales)};
}

Values scatter_nd(const Call& call) {
  const Value updates = call.stored(1);
  return {op("ScatterND", {filled(updates, 0, call.integers(2)), call.integers(0), updates},
             {{"reduction", updates.dtype() == DType::kBool ? "max" : "add"}})};
}

Values sparse_to_dense(const Call& call) {
  const Value shape = call.integers(1),
              indices = reshape(call.integers(0), concat({Shape{-1}, sizes(shape)}));
  return {op("ScatterND", {op("Expand", {reshape(call[3], Shape()), shape}), indices,
                           op("Expand", {call[2], size_along(indices, 0)})})};
}

// By computed indices, so that a new start needs no new plan. The axes after the last that the update does
// not span are copied as rows.
Values update_slice(const Call& call) {
  const Value x = call[0], update = call[1];
  const Value start = op("Min", {at_least(call.integers(2), 0), sizes(x) - sizes(update)});
  int64_t count = std::min<int64_t>(call.size(2, 0), kMaxRank);
  const auto spans = [&](int64_t axis) {
    return axis < std::min(call.rank(0), call.rank(1)) && call.tensor(0).spec.shape->at(axis).size &&
           call.tensor(0).spec.shape->at(axis) == call.tensor(1).spec.shape->at(axis);
  };
  // The first axis may be a batch that is larger than the file declares.
  while (count > 1 && spans(count - 1)) --count;
  if (count == 0) return {update};
  Arguments coordinates;
  for (int64_t axis = 0; axis < count; ++axis) {
    const Value along = count_to(size_along(update, axis)) + pick(start, axis);
    coordinates.emplace_back(op("Expand", {unsqueeze(along, axis_range(1, count + 1 - axis)),
                                           concat({sizes(update, 0, count), Shape{1}})}));
  }
  return {op("ScatterND", {x, concat(coordinates, -1), update})};
}

Values unique(const Call& call) {
  const Values found = multi_op("Unique", {call[0]}, 3, {{"sorted", 0}});
  return {found[0], found[2]};
}

Values one_hot(const Call& call) {
  const Value indices = call.integers(0), depth = reshape(call.integers(1), Shape());
  const Value marks =
      op("OneHot", {where(is_negative(indices), depth, indices), depth, Tensor::of<float>({0, 1})},
         {{"axis", call.integer(0)}});
  return {where(cast(marks, DType::kBool), reshape(call[2], Shape()), reshape(call[3], Shape()))};
}

Value diagonal_of(const Value& rows, const Value& columns) {
  return op("Equal", {unsqueeze(count_to(rows), {1}), count_to(columns)});
}

Values matrix_diag(const Call& call) {
  const Value x = call.stored(0), size = size_along(x, -1);
  return {where(diagonal_of(size, size), unsqueeze(x, {-1}), x.constant_like(0))};
}

Values matrix_set_diag(const Call& call) {
  const Value rows = size_along(call[0], -2);
  const Value values =
      op("Pad", {call[1], concat({Shape{0}, rows - size_along(call[1], -1)}), Value(), Shape{-1}});
  return {where(diagonal_of(rows, size_along(call[0], -1)), unsqueeze(values, {-1}), call[0])};
}

// Negative ids go to a row of their own, which is dropped.
Values reduce_segments(const Call& call, const char* reduction, double neutral) {
  const Value x = call[0], ids = call.integers(1);
  const Value count =
      call.has(2) ? flat(call.integers(2)) : reduce("Max", concat({flat(ids), Shape{-1}}), {0}) + 1;
  const Value shape = concat({count + 1, op("Slice", {sizes(x), sizes(sizes(ids)), Shape{kMaxRank}})});
  const Value places = unsqueeze(where(is_negative(ids), pick(count, 0), ids), {-1});
  return {part(op("ScatterND", {filled(x, neutral, shape), places, x}, {{"reduction", reduction}}), 0, -1)};
}

std::pair<double, double> extremes(const Call& call) {
  if (size_of(call[0].dtype()) > 4) throw Unsupported("on 64-bit data");
  return range_of(call[0].dtype());
}

}  // namespace

std::span<const Rule> indexing_rules() {
  static constexpr Rule kRules[] = {
      {"DYNAMIC_UPDATE_SLICE", update_slice},
      {"EMBEDDING_LOOKUP", embedding_lookup},
      {"GATHER", gather, 23},
      {"GATHER_ND",
       [](const Call& call) {
         return Values{op("GatherND", {table_in(call, 0), call.integers(1)})};
       }},
      {"MATRIX_DIAG", matrix_diag},
      {"MATRIX_SET_DIAG", matrix_set_diag},
      {"ONE_HOT", one_hot, 61},
      {"SCATTER_ND", scatter_nd},
      {"SEGMENT_SUM", [](const Call& call) { return reduce_segments(call, "add", 0); }},
      {"SLICE", slice},
      {"SPARSE_TO_DENSE", sparse_to_dense},
      {"STRIDED_SLICE", strided_slice, 32},
      {"TOPK_V2",
       [](const Call& call) {
         return multi_op("TopK", {call[0], flat(call.integers(1))}, 2);
       }},
      {"UNIQUE", unique},
      {"UNSORTED_SEGMENT_MAX",
       [](const Call& call) { return reduce_segments(call, "max", extremes(call).first); }},
      {"UNSORTED_SEGMENT_MIN",
       [](const Call& call) { return reduce_segments(call, "min", extremes(call).second); }},
      {"UNSORTED_SEGMENT_PROD", [](const Call& call) { return reduce_segments(call, "mul", 1); }},
      {"UNSORTED_SEGMENT_SUM", [](const Call& call) { return reduce_segments(call, "add", 0); }},
      {"WHERE",
       [](const Call& call) {
         return Values{transpose(op("NonZero", {call.stored(0)}), {1, 0})};
       }},
  };
  return kRules;
}

}  // namespace hr::tflite
