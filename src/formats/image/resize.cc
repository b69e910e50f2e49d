#include "formats/image/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/interrupt.h"
#include "base/shape.h"

namespace hr {
namespace {

// The run of source pixels that one result pixel is a weighted mean of.
struct FilterTaps {
  int64_t first = 0;
  std::vector<double> weights;
};

// A triangle around the pixel's centre. For shrinking it is widened, so that every source pixel counts.
FilterTaps triangle_taps(int64_t index, int64_t source_size, int64_t result_size) {
  const double scale = static_cast<double>(source_size) / static_cast<double>(result_size);
  const double radius = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  const int64_t end = std::min<int64_t>(std::llround(centre + radius), source_size);
  FilterTaps taps = {.first = std::max<int64_t>(std::llround(centre - radius), 0)};
  double total = 0;
  for (int64_t source = taps.first; source < end; ++source) {
    const double distance = std::abs(static_cast<double>(source) + 0.5 - centre);
    taps.weights.push_back(std::max(1 - distance / radius, 0.0));
    total += taps.weights.back();
  }
  for (double& weight : taps.weights) weight /= total;
  return taps;
}

Tensor resize_image_axis(const Tensor& image, int64_t axis, int64_t size) {
  Shape shape = image.shape();
  const int64_t source_size = shape[axis];
  if (source_size == size) return image;
  shape[axis] = size;
  const int64_t outer = product(shape, 0, axis);
  const int64_t inner = product(shape, axis + 1, std::ssize(shape));
  std::vector<FilterTaps> filters;
  for (int64_t index = 0; index < size; ++index) filters.push_back(triangle_taps(index, source_size, size));

  Tensor result = Tensor::empty(DType::kUInt8, shape);
  const uint8_t* source = image.values<uint8_t>().data();
  uint8_t* target = result.mutable_values<uint8_t>().data();
  for (int64_t line = 0; line < outer; ++line) {
    for (const FilterTaps& taps : filters) {
      const uint8_t* first = source + (line * source_size + taps.first) * inner;
      for (int64_t i = 0; i < inner; ++i) {
        // Starting at a half makes the cast round.
        double sum = 0.5;
        for (int64_t tap = 0; tap < std::ssize(taps.weights); ++tap)
          sum += taps.weights[tap] * first[tap * inner + i];
        target[i] = static_cast<uint8_t>(sum);
      }
      target += inner;
    }
    poll_after(source_size * inner);
  }
  return result;
}

}  // namespace

Tensor resize_image(const Tensor& image, int64_t height, int64_t width) {
  constexpr int64_t kVertical = 0;
  constexpr int64_t kHorizontal = 1;
  // Widening a tall and narrow image first would make a huge one.
  const bool gets_wider_and_lower = width > image.shape()[kHorizontal] && height < image.shape()[kVertical];
  if (gets_wider_and_lower)
    return resize_image_axis(resize_image_axis(image, kVertical, height), kHorizontal, width);
  return resize_image_axis(resize_image_axis(image, kHorizontal, width), kVertical, height);
}

}  // namespace hr
