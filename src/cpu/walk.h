#pragma once

#include <cstdint>

#include "base/shape.h"

namespace hr::cpu {

/// Maps positions in row-major order to strided offsets. Axes of size 1 are dropped and neighbours
/// that run on from each other are merged, so the last axis is the longest possible run.
struct Walk {
  Walk() = default;
  Walk(const Shape& shape, const Strides& steps, int64_t begin, int64_t end) {
    for (int64_t axis = begin; axis < end; ++axis) {
      if (shape[axis] == 1) continue;
      if (sizes[rank - 1] != 1 && strides[rank - 1] != steps[axis] * shape[axis]) sizes[rank++] = 1;
      sizes[rank - 1] *= shape[axis];
      strides[rank - 1] = steps[axis];
    }
  }
  Walk(const Shape& shape, const Strides& steps) : Walk(shape, steps, 0, std::ssize(shape)) {}

  int64_t run() const { return sizes[rank - 1]; }
  int64_t run_stride() const { return strides[rank - 1]; }
  int64_t size() const { return product({sizes, static_cast<size_t>(rank)}); }

  int64_t offset_of(int64_t position) const {
    int64_t offset = 0;
    for (int64_t axis = rank - 1; axis > 0; position /= sizes[axis--])
      offset += position % sizes[axis] * strides[axis];
    return offset + position * strides[0];
  }

  int64_t rank = 1;
  int64_t sizes[kMaxRank] = {1};
  int64_t strides[kMaxRank] = {};
};

}  // namespace hr::cpu
