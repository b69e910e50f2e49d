// Operators that keep some of their input, so that the data sets the result's size.
#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/shape.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

using Indices = std::vector<int64_t>;

// As flat indices.
Indices nonzero_positions(const Tensor& tensor) {
  const std::vector<uint8_t> flags = elements_of<uint8_t>(tensor);
  Indices positions;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (flags[i] != 0) positions.push_back(i);
  }
  return positions;
}

Data non_zero(HostCall& call) {
  const Shape& shape = call.tensor(0).shape();
  Indices positions = nonzero_positions(call.tensor(0));
  const int64_t count = std::ssize(positions);
  Tensor result = Tensor::empty(DType::kInt64, {std::ssize(shape), count});
  const std::span<int64_t> coordinates = result.mutable_values<int64_t>();
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    poll_after(count);
    for (int64_t i = 0; i < count; ++i) {
      coordinates[axis * count + i] = positions[i] % shape[axis];
      positions[i] /= shape[axis];
    }
  }
  return {result};
}

struct TensorAndAxis {
  Tensor tensor;
  int64_t axis;
};

// Without the attribute `axis`, the input is flattened.
TensorAndAxis input_and_axis(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  if (call.find<int64_t>("axis") == nullptr) return {x.reshaped({x.size()}), 0};
  return {x, wrap_axis(call.integer("axis"), std::ssize(x.shape()))};
}

Data compress(HostCall& call) {
  const auto [x, axis] = input_and_axis(call);
  const Indices kept = nonzero_positions(call.tensor(1));
  if (!kept.empty()) ir::checked_index(kept.back(), x.shape()[axis]);
  return {take(x, axis, kept)};
}

// The indices along `axis`, grouped by equal slices, with the groups in ascending order of those slices. NaN
// is the largest value.
template <class Wide>
std::vector<Indices> group_equal_slices(const Tensor& x, int64_t axis) {
  const Load<Wide> load = loader<Wide>(x.dtype());
  const int64_t count = x.shape()[axis];
  const int64_t inner = product(x.shape(), axis + 1, std::ssize(x.shape()));
  const auto is_less = [&](int64_t i, int64_t j) {
    const int64_t slice_size = x.size() / count;
    for (int64_t k = 0; k < slice_size; ++k) {
      poll_after(4);
      const int64_t in_first_slice = k / inner * count * inner + k % inner;
      const Wide a = load(x.data(), in_first_slice + i * inner);
      const Wide b = load(x.data(), in_first_slice + j * inner);
      const bool are_equal = a == b || (std::isnan(a) && std::isnan(b));
      if (!are_equal) return a < b || std::isnan(b);
    }
    return false;
  };
  expect_room(count * 2 * sizeof(Indices));
  Indices order = axis_range(0, count);
  std::ranges::stable_sort(order, is_less);
  std::vector<Indices> groups;
  for (const int64_t i : order) {
    if (groups.empty() || is_less(groups.back()[0], i)) groups.emplace_back();
    groups.back().push_back(i);
  }
  return groups;
}

// Integers that sort as the strings do.
Tensor alphabetical_ranks(const Tensor& x, const StringTable& strings) {
  const std::span<const int64_t> ids = string_ids_in(x);
  const auto text_of = [&](int64_t id) {
    poll_after(4);
    return strings[id];
  };
  Indices sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted, {}, text_of);
  Indices ranks;
  for (const int64_t id : ids)
    ranks.push_back(std::ranges::lower_bound(sorted, text_of(id), {}, text_of) - sorted.begin());
  return Tensor::of(ranks, x.shape());
}

Data unique(HostCall& call) {
  const TensorAndAxis x = input_and_axis(call);
  const Tensor keys = is_string(x.tensor.dtype()) ? alphabetical_ranks(x.tensor, call.strings) : x.tensor;
  std::vector<Indices> groups =
      with_wide_type(keys.dtype(), [&]<class Wide>(Wide) { return group_equal_slices<Wide>(keys, x.axis); });
  // Unsorted results come in the order of their first occurrence.
  if (!call.flag("sorted", true)) std::ranges::sort(groups);
  Indices first_indices, counts;
  Indices inverse_indices(x.tensor.shape()[x.axis]);
  for (const Indices& group : groups) {
    for (const int64_t i : group) inverse_indices[i] = std::ssize(first_indices);
    first_indices.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {take(x.tensor, x.axis, first_indices), Tensor::of(first_indices), Tensor::of(inverse_indices),
          Tensor::of(counts)};
}

struct Box {
  // From two opposite corners, or from the centre and the sizes.
  Box(const float* given, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis];
      const float b = given[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // Whether the intersection over the union exceeds `threshold`.
  bool overlaps(const Box& other, float threshold) const {
    const auto shared = [&](int axis) {
      return std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
    };
    const float intersection = shared(0) * shared(1);
    return shared(0) > 0 && shared(1) > 0 &&
           intersection / (area() + other.area() - intersection) > threshold;
  }

  std::array<float, 2> low, high;
};

struct BoxSelector {
  int64_t max_boxes;
  float iou_threshold;
  // NaN if there is none.
  float score_threshold;
  bool is_centred;

  // The boxes that are kept for one image and class, the best first.
  Indices select(const float* boxes, std::span<const float> scores) const {
    poll_after(std::ssize(scores));
    // A heap, because the first few are usually enough. Negating the index lets the first of equals win.
    std::vector<std::pair<float, int64_t>> candidates;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (std::isnan(scores[i]) || scores[i] <= score_threshold) continue;
      candidates.emplace_back(scores[i], -i);
    }
    std::ranges::make_heap(candidates);

    std::vector<Box> kept;
    Indices indices;
    while (!candidates.empty() && std::ssize(kept) < max_boxes) {
      poll_after(16 + std::ssize(kept));
      std::ranges::pop_heap(candidates);
      const int64_t index = -candidates.back().second;
      candidates.pop_back();
      const Box box(boxes + 4 * index, is_centred);
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlaps(other, iou_threshold); }))
        continue;
      kept.push_back(box);
      indices.push_back(index);
    }
    return indices;
  }
};

Data non_max_suppression(HostCall& call) {
  const Shape& shape = call.tensor(1).shape();
  if (shape.size() != 3 || call.tensor(0).shape() != Shape{shape[0], shape[2], 4}) {
    fail<ShapeError>("boxes ", call.tensor(0).shape(), " and scores ", shape,
                     " must be [batch, boxes, 4] and [batch, classes, boxes]");
  }
  const int64_t classes = shape[1];
  const int64_t count = shape[2];
  const std::vector<float> boxes = elements_of<float>(call.tensor(0));
  const std::vector<float> scores = elements_of<float>(call.tensor(1));
  const BoxSelector selector = {.max_boxes = call.integer_in(2, 0),
                                .iou_threshold = static_cast<float>(call.number_in(3, 0)),
                                .score_threshold = static_cast<float>(call.number_in(4, NAN)),
                                .is_centred = call.flag("center_point_box")};
  // An image, a class and a box for each one that is kept.
  Indices selected;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const int64_t image = row / classes;
    const std::span<const float> row_scores = std::span(scores).subspan(row * count, count);
    for (const int64_t box : selector.select(&boxes[image * count * 4], row_scores))
      selected.insert(selected.end(), {image, row % classes, box});
  }
  return {Tensor::of(selected, {std::ssize(selected) / 3, 3})};
}

}  // namespace

std::span<const Lowering> selection_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Compress",
       .since = 9,
       .code = compress,
       .inputs = {2, 2},
       .attributes = "axis:int",
       .is_foldable = true},
      {.op = "NonMaxSuppression",
       .since = 10,
       .code = non_max_suppression,
       .inputs = {2, 5},
       .attributes = "center_point_box:int",
       .is_foldable = true},
      {.op = "NonZero", .since = 9, .code = non_zero, .is_foldable = true},
      {.op = "Unique",
       .since = 11,
       .code = unique,
       .attributes = "axis:int sorted:int",
       .outputs = 4,
       .is_foldable = true},
  };
  return kTable;
}

}  // namespace hr::lower
