#pragma once

#include <vector>

#include "base/shape.h"

namespace hr::cuda {

/// A shape, and the strides at which each of several tensors is read over it.
struct StridedShape {
  Shape shape;
  std::vector<Strides> strides = {};

  /// Drops axes of size 1, and joins neighbours that are contiguous in all tensors. One axis always stays.
  StridedShape coalesced() const;
};

}  // namespace hr::cuda
