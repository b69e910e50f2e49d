#pragma once

#include <cstdint>

#include "base/shape.h"

namespace hr::cpu {

/// Maps positions in row-major order to strided offsets. Axes of size 1 are dropped, and neighbours that
/// continue each other in memory are merged, so the last axis is the longest possible run.
struct StridedLayout {
  StridedLayout() = default;
  /// Of the axes from `begin` to `end`.
  StridedLayout(const Shape& shape, const Strides& given_strides, int64_t begin, int64_t end) {
    for (int64_t axis = begin; axis < end; ++axis) {
      if (shape[axis] == 1) continue;
      const bool can_merge = run() == 1 || run_stride() == given_strides[axis] * shape[axis];
      if (!can_merge) {
        sizes[rank] = 1;
        ++rank;
      }
      sizes[rank - 1] *= shape[axis];
      strides[rank - 1] = given_strides[axis];
    }
  }
  StridedLayout(const Shape& shape, const Strides& given_strides)
      : StridedLayout(shape, given_strides, 0, std::ssize(shape)) {}

  int64_t run() const { return sizes[rank - 1]; }
  int64_t run_stride() const { return strides[rank - 1]; }
  int64_t size() const { return product({sizes, static_cast<size_t>(rank)}); }

  int64_t offset_of(int64_t position) const {
    int64_t offset = 0;
    for (int64_t axis = rank - 1; axis > 0; --axis) {
      offset += position % sizes[axis] * strides[axis];
      position /= sizes[axis];
    }
    return offset + position * strides[0];
  }

  int64_t rank = 1;
  int64_t sizes[kMaxRank] = {1};
  int64_t strides[kMaxRank] = {};
};

}  // namespace hr::cpu
