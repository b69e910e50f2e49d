// Operators that keep some of their input, so that the data sets the result's size.
#include <algorithm>
#include <array>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

Shape true_positions(const Tensor& tensor) {
  const std::vector<uint8_t> flags = elements_of<uint8_t>(tensor);
  Shape positions;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (flags[i] != 0) positions.push_back(i);
  }
  return positions;
}

Data non_zero(HostCall& call) {
  const Shape& shape = call.tensor(0).shape();
  Shape positions = true_positions(call.tensor(0));
  const int64_t count = std::ssize(positions);
  Tensor result = Tensor::empty(DType::kInt64, {std::ssize(shape), count});
  const std::span<int64_t> indices = result.mutable_values<int64_t>();
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    poll_after(count);
    for (int64_t i = 0; i < count; positions[i++] /= shape[axis])
      indices[axis * count + i] = positions[i] % shape[axis];
  }
  return {result};
}

// Without the attribute, the input is flattened.
std::pair<Tensor, int64_t> with_axis(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  if (call.find<int64_t>("axis") == nullptr) return {x.reshaped({x.size()}), 0};
  return {x, wrap_axis(call.integer("axis"), std::ssize(x.shape()))};
}

Data compress(HostCall& call) {
  const auto [x, axis] = with_axis(call);
  const Shape kept = true_positions(call.tensor(1));
  if (!kept.empty()) ir::checked_index(kept.back(), x.shape()[axis]);
  return {take(x, axis, kept)};
}

// The runs of equal slices along `axis`, in ascending order. NaN is the largest value.
template <class Wide>
std::vector<Shape> equal_slices(const Tensor& x, int64_t axis) {
  const Load<Wide> read = loader<Wide>(x.dtype());
  const int64_t count = x.shape()[axis], inner = product(x.shape(), axis + 1, std::ssize(x.shape()));
  const auto is_less = [&](int64_t i, int64_t j) {
    for (int64_t k = 0, size = x.size() / count; k < size; ++k) {
      poll_after(4);
      const int64_t at = k / inner * count * inner + k % inner;
      const Wide a = read(x.data(), at + i * inner), b = read(x.data(), at + j * inner);
      if (a != b && !(std::isnan(a) && std::isnan(b))) return a < b || std::isnan(b);
    }
    return false;
  };
  expect_room(count * 2 * sizeof(Shape));
  Shape order = axis_range(0, count);
  std::ranges::stable_sort(order, is_less);
  std::vector<Shape> runs;
  for (const int64_t i : order)
    (runs.empty() || is_less(runs.back()[0], i) ? runs.emplace_back() : runs.back()).push_back(i);
  return runs;
}

Data unique(HostCall& call) {
  const std::pair<Tensor, int64_t> given = with_axis(call);
  const Tensor& x = given.first;
  std::vector<Shape> runs =
      with_wide_type(x.dtype(), [&]<class Wide>(Wide) { return equal_slices<Wide>(x, given.second); });
  if (!call.flag("sorted", true)) std::ranges::sort(runs);
  Shape firsts, places(x.shape()[given.second]), counts;
  for (const Shape& run : runs) {
    for (const int64_t i : run) places[i] = std::ssize(firsts);
    firsts.push_back(run[0]);
    counts.push_back(std::ssize(run));
  }
  return {take(x, given.second, firsts), Tensor::of(firsts), Tensor::of(places), Tensor::of(counts)};
}

struct Box {
  Box(const float* given, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  bool overlaps(const Box& other, float threshold) const {
    const auto shared = [&](int axis) {
      return std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
    };
    const float both = shared(0) * shared(1);
    return shared(0) > 0 && shared(1) > 0 && both / (area() + other.area() - both) > threshold;
  }

  std::array<float, 2> low, high;
};

Data suppress_overlaps(HostCall& call) {
  const Shape& shape = call.tensor(1).shape();
  if (shape.size() != 3 || call.tensor(0).shape() != Shape{shape[0], shape[2], 4}) {
    fail<ShapeError>("boxes ", call.tensor(0).shape(), " and scores ", shape,
                     " must be [batch, boxes, 4] and [batch, classes, boxes]");
  }
  const std::vector<float> corners = elements_of<float>(call.tensor(0)),
                           scores = elements_of<float>(call.tensor(1));
  const int64_t most = call.integer_in(2, 0), count = shape[2];
  const auto overlap = static_cast<float>(call.number_in(3, 0)),
             least = static_cast<float>(call.number_in(4, NAN));
  const bool is_centred = call.flag("center_point_box");
  Shape picked;
  for (int64_t row = 0; row < shape[0] * shape[1] && count > 0; ++row) {
    poll_after(count);
    // A heap, because the first few are usually enough. Of equal scores the first box wins.
    std::vector<std::pair<float, int64_t>> waiting;
    for (int64_t i = 0; i < count; ++i) {
      if (const float score = scores[row * count + i]; !(score <= least) && !std::isnan(score))
        waiting.emplace_back(score, -i);
    }
    std::ranges::make_heap(waiting);
    for (std::vector<Box> kept; !waiting.empty() && std::ssize(kept) < most; waiting.pop_back()) {
      poll_after(16 + std::ssize(kept));
      std::ranges::pop_heap(waiting);
      const int64_t index = -waiting.back().second;
      const Box box(&corners[(row / shape[1] * count + index) * 4], is_centred);
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlaps(other, overlap); })) continue;
      kept.push_back(box);
      picked.insert(picked.end(), {row / shape[1], row % shape[1], index});
    }
  }
  return {Tensor::of(picked, {std::ssize(picked) / 3, 3})};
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
       .code = suppress_overlaps,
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
