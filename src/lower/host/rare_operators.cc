// Operators that branch on their data and are too rare to earn an operation of the IR.
#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/shape.h"
#include "ir/reference.h"
#include "lower/host/host_call.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// By Gaussian elimination with partial pivoting, in place.
double determinant_of(double* matrix, int64_t size) {
  double* const end = matrix + size * size;
  // A pivot of 0 ends the work early, which must not hide a NaN.
  if (std::any_of(matrix, end, [](double x) { return std::isnan(x); })) return NAN;
  double result = 1;
  for (int64_t k = 0; k < size && result != 0; ++k) {
    poll_after((size - k) * (size - k));
    double* const top = matrix + k * size;
    double* pivot = top;
    for (double* row = top; row < end; row += size) {
      if (std::abs(row[k]) > std::abs(pivot[k])) pivot = row;
    }
    if (pivot != top) {
      std::swap_ranges(top, top + size, pivot);
      result = -result;
    }
    result *= top[k];
    for (double* row = top + size; row < end; row += size) {
      const double factor = row[k] / top[k];
      for (int64_t j = k; j < size; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

Data determinant(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const Shape& shape = x.shape();
  if (shape.size() < 2 || shape[shape.size() - 2] != shape.back())
    fail<ShapeError>("it needs square matrices, but got shape ", shape);
  const int64_t size = shape.back();
  std::vector<double> matrices = elements_of<double>(x);
  Tensor result = Tensor::empty(x.dtype(), Shape(shape.begin(), shape.end() - 2));
  const Store<double> store = storer<double>(result.dtype());
  for (int64_t i = 0; i < result.size(); ++i)
    store(result.mutable_data(), i, determinant_of(matrices.data() + i * size * size, size));
  return {result};
}

struct PixelRange {
  int64_t begin;
  int64_t end;

  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// The pixels of one of the `bins` that divide a box, along an axis of `size`. The box includes `to`.
PixelRange bin_pixels(float from, float to, int64_t bin, int64_t bins, int64_t size) {
  const float start = std::round(from);
  const float bin_size = std::max(std::round(to) - start + 1, 1.0F) / static_cast<float>(bins);
  const auto clamped = [&](float pixel) {
    return pixel > 0 ? static_cast<int64_t>(std::min<double>(pixel, static_cast<double>(size))) : 0;
  };
  return {.begin = clamped(start + std::floor(static_cast<float>(bin) * bin_size)),
          .end = clamped(start + std::ceil(static_cast<float>(bin + 1) * bin_size))};
}

// 0 if there is no pixel.
double largest_pixel(const double* image, int64_t width, PixelRange rows, PixelRange columns) {
  poll_after(16 + rows.size() * columns.size());
  if (rows.size() == 0 || columns.size() == 0) return 0;
  double largest = -INFINITY;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const double* row = image + y * width;
    largest = std::max(largest, *std::max_element(row + columns.begin, row + columns.end));
  }
  return largest;
}

Data max_roi_pool(HostCall& call) {
  enum BoxField : uint8_t { kImage, kLeft, kTop, kRight, kBottom, kFieldCount };
  const Shape& shape = call.tensor(0).shape();
  const Shape& boxes_shape = call.tensor(1).shape();
  const Shape bins = call.integers("pooled_shape");
  if (shape.size() != 4 || boxes_shape.size() != 2 || boxes_shape[1] != kFieldCount || bins.size() != 2) {
    fail<ShapeError>("it needs images, boxes of 5 values and 2 sizes, but got ", shape, ", ", boxes_shape,
                     " and ", bins);
  }
  const int64_t channels = shape[1];
  const int64_t height = shape[2];
  const int64_t width = shape[3];
  const std::vector<double> x = elements_of<double>(call.tensor(0));
  const std::vector<float> boxes = elements_of<float>(call.tensor(1));
  const std::vector<int64_t> boxes_as_integers = elements_of<int64_t>(call.tensor(1));
  const auto scale = static_cast<float>(call.number("spatial_scale", 1));

  Tensor result = Tensor::empty(call.tensor(0).dtype(), {boxes_shape[0], channels, bins[0], bins[1]});
  const Store<double> store = storer<double>(result.dtype());
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t bin_column = i % bins[1];
    const int64_t bin_row = i / bins[1] % bins[0];
    const int64_t plane = i / (bins[0] * bins[1]);
    const int64_t box_start = plane / channels * kFieldCount;
    const float* box = &boxes[box_start];
    const int64_t image = ir::checked_index(boxes_as_integers[box_start + kImage], shape[0]);
    const double* pixels = x.data() + (image * channels + plane % channels) * height * width;
    const PixelRange rows = bin_pixels(box[kTop] * scale, box[kBottom] * scale, bin_row, bins[0], height);
    const PixelRange columns =
        bin_pixels(box[kLeft] * scale, box[kRight] * scale, bin_column, bins[1], width);
    store(result.mutable_data(), i, largest_pixel(pixels, width, rows, columns));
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
  };
  return kTable;
}

}  // namespace hr::lower
