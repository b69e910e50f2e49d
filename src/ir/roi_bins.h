// Where kRoiAlign samples.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "ir/attributes.h"

namespace hr::ir {

/// The bins of one box, along one axis of `size` pixels.
class RoiAxis {
 public:
  /// Two pixels and their weights.
  struct Sample {
    std::array<int64_t, 2> pixels;
    std::array<float, 2> weights;
  };

  RoiAxis(const RoiAlign& attrs, float from, float to, int64_t bins, int64_t size) : size_(size) {
    const float offset = attrs.half_pixel ? 0.5F : 0;
    start_ = from * attrs.scale - offset;
    const float extent = to * attrs.scale - offset - start_;
    bin_ = (attrs.half_pixel ? extent : std::max(extent, 1.0F)) / static_cast<float>(bins);
    if (attrs.samples > 0) {
      samples_ = attrs.samples;
    } else if (bin_ > 0) {
      // The limit bounds the time that a huge box takes.
      const auto most = static_cast<float>(4 * size + 64);
      samples_ = static_cast<int64_t>(std::ceil(std::min(bin_, most)));
    }
  }

  int64_t samples() const { return samples_; }

  /// Both weights are 0 for a sample that lies more than a pixel outside the image.
  Sample sample(int64_t bin, int64_t i) const {
    const float at = start_ + static_cast<float>(bin) * bin_ +
                     (static_cast<float>(i) + 0.5F) * bin_ / static_cast<float>(samples_);
    if (!(at >= -1 && at <= static_cast<float>(size_))) return {};
    const auto low = static_cast<int64_t>(std::max(at, 0.0F));
    if (low >= size_ - 1) return {{size_ - 1, size_ - 1}, {1, 0}};
    const float fraction = std::max(at, 0.0F) - static_cast<float>(low);
    return {{low, low + 1}, {1 - fraction, fraction}};
  }

 private:
  int64_t size_;
  int64_t samples_ = 0;
  float start_, bin_;
};

}  // namespace hr::ir
