// Operators that branch on their data and are too rare to earn an operation of the IR.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

// By elimination with row exchanges, in place.
double determinant_of(double* matrix, int64_t size) {
  // A pivot of 0 ends the work early, which must not hide a NaN.
  if (std::any_of(matrix, matrix + size * size, [](double x) { return std::isnan(x); })) return NAN;
  double result = 1;
  for (int64_t k = 0; k < size && result != 0; ++k) {
    poll_after((size - k) * (size - k));
    double *const top = matrix + k * size, *const end = matrix + size * size, *pivot = top;
    for (double* row = top; row < end; row += size)
      pivot = std::abs(row[k]) > std::abs(pivot[k]) ? row : pivot;
    if (pivot != top) std::swap_ranges(top, top + size, pivot), result = -result;
    result *= top[k];
    for (double* row = top + size; row < end; row += size) {
      const double factor = row[k] / top[k];
      for (int64_t j = k; j < size; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

Data determinant(HostCall& call) {
  const Shape& shape = call.tensor(0).shape();
  if (shape.size() < 2 || shape.end()[-2] != shape.back())
    fail<ShapeError>("it needs square matrices, but got shape ", shape);
  std::vector<double> values = elements_of<double>(call.tensor(0));
  Tensor result = Tensor::empty(call.tensor(0).dtype(), Shape(shape.begin(), shape.end() - 2));
  for (int64_t i = 0, size = shape.back(); i < result.size(); ++i)
    storer<double>(result.dtype())(result.mutable_data(), i,
                                   determinant_of(values.data() + i * size * size, size));
  return {result};
}

// The pixels of a bin, along an axis of `size`, of the box from `from` to `to` inclusive.
std::pair<int64_t, int64_t> bin_span(float from, float to, int64_t bin, int64_t bins, int64_t size) {
  const float start = std::round(from),
              extent = std::max(std::round(to) - start + 1, 1.0F) / static_cast<float>(bins);
  const auto within = [&](float at) {
    return at > 0 ? static_cast<int64_t>(std::min<double>(at, static_cast<double>(size))) : 0;
  };
  return {within(start + std::floor(static_cast<float>(bin) * extent)),
          within(start + std::ceil(static_cast<float>(bin + 1) * extent))};
}

Data max_roi_pool(HostCall& call) {
  const Shape &shape = call.tensor(0).shape(), &listed = call.tensor(1).shape();
  const Shape bins = call.integers("pooled_shape");
  if (shape.size() != 4 || listed.size() != 2 || listed[1] != 5 || bins.size() != 2) {
    fail<ShapeError>("it needs images, boxes of 5 values and 2 sizes, but got ", shape, ", ", listed, " and ",
                     bins);
  }
  const std::vector<double> x = elements_of<double>(call.tensor(0));
  const std::vector<float> boxes = elements_of<float>(call.tensor(1));
  const std::vector<int64_t> whole = elements_of<int64_t>(call.tensor(1));
  const auto scale = static_cast<float>(call.number("spatial_scale", 1));
  Tensor result = Tensor::empty(call.tensor(0).dtype(), {listed[0], shape[1], bins[0], bins[1]});
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t plane = i / (bins[0] * bins[1]), box = plane / shape[1] * 5;
    const double* pixels =
        x.data() +
        (ir::checked_index(whole[box], shape[0]) * shape[1] + plane % shape[1]) * shape[2] * shape[3];
    const auto [top, bottom] =
        bin_span(boxes[box + 2] * scale, boxes[box + 4] * scale, i / bins[1] % bins[0], bins[0], shape[2]);
    const auto [left, right] =
        bin_span(boxes[box + 1] * scale, boxes[box + 3] * scale, i % bins[1], bins[1], shape[3]);
    poll_after(16 + std::max<int64_t>(bottom - top, 0) * std::max<int64_t>(right - left, 0));
    double best = top < bottom && left < right ? -INFINITY : 0;
    for (int64_t y = top; y < bottom && left < right; ++y)
      best = std::max(best, *std::max_element(pixels + y * shape[3] + left, pixels + y * shape[3] + right));
    storer<double>(result.dtype())(result.mutable_data(), i, best);
  }
  return {result};
}

// Each n-gram of the pool, with the column that counts it.
std::map<Shape, int64_t> pooled_grams(const HostCall& call) {
  const Shape pool = call.integers("pool_int64s"), starts = call.integers("ngram_counts"),
              columns = call.integers("ngram_indexes");
  std::map<Shape, int64_t> grams;
  size_t next = 0;
  for (int64_t size = 1; size <= std::ssize(starts); ++size) {
    const int64_t end =
        size < std::ssize(starts) ? std::clamp<int64_t>(starts[size], 0, std::ssize(pool)) : std::ssize(pool);
    for (int64_t at = std::clamp<int64_t>(starts[size - 1], 0, end); at + size <= end; at += size) {
      if (next == columns.size() || columns[next] < 0)
        fail<ModelError>("ngram_indexes does not place every n-gram of the pool");
      grams[Shape(pool.begin() + at, pool.begin() + at + size)] = columns[next++];
    }
  }
  if (grams.empty()) fail<ModelError>("its pool is empty");
  return grams;
}

Data count_grams(HostCall& call) {
  const std::map<Shape, int64_t> grams = pooled_grams(call);
  const Shape tokens = elements_of<int64_t>(call.tensor(0));
  Shape shape = call.tensor(0).shape();
  if (shape.empty()) shape = {1};
  const int64_t width = std::min(std::ranges::max(call.integers("ngram_indexes")), kMaxElements) + 1,
                length = std::exchange(shape.back(), width);
  const int64_t shortest = call.integer("min_gram_length"), longest = call.integer("max_gram_length");
  const int64_t widest = std::min(call.integer("max_skip_count"), length) + 1;
  Tensor result = Tensor::zeros(DType::kFloat32, shape);
  const std::span<float> counts = result.mutable_values<float>();
  for (int64_t first = 0; first < std::ssize(tokens); ++first) {
    for (int64_t stride = 1; stride <= widest; ++stride) {
      Shape gram;
      for (int64_t at = first; at / length == first / length && std::ssize(gram) < longest; at += stride) {
        poll_after(16);
        gram.push_back(tokens[at]);
        const auto found = grams.find(gram);
        if (found != grams.end() && std::ssize(gram) >= shortest && (gram.size() > 1 || stride == 1))
          ++counts[first / length * width + found->second];
      }
    }
  }
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<double> weights = call.numbers("weights");
  for (int64_t i = 0; i < result.size() && mode != "TF"; ++i) {
    const auto weight = static_cast<float>(i % width < std::ssize(weights) ? weights[i % width] : 1);
    counts[i] = (mode == "IDF" ? std::min(counts[i], 1.0F) : counts[i]) * weight;
  }
  return {result};
}

}  // namespace

std::span<const Lowering> rare_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Det", .since = 11, .code = determinant, .is_foldable = true},
      {.op = "MaxRoiPool",
       .since = 1,
       .code = max_roi_pool,
       .inputs = {2, 2},
       .attributes = "pooled_shape:ints spatial_scale:float",
       .is_foldable = true},
      {.op = "TfIdfVectorizer",
       .since = 9,
       .code = count_grams,
       .attributes = "max_gram_length:int max_skip_count:int min_gram_length:int mode:string "
                     "ngram_counts:ints ngram_indexes:ints pool_int64s:ints weights:floats",
       .is_foldable = true},
  };
  return kTable;
}

}  // namespace hr::lower
