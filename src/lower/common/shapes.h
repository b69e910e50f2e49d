// Small helpers for shapes and axes.
#pragma once

#include <cstdint>

#include "lower/lowering.h"

namespace hr::lower {

/// `shape`, with those of `rest` after it.
Shape joined(Shape shape, const Shape& rest);
/// Sizes [begin, end) of `shape`.
Shape part_of(const Shape& shape, int64_t begin, int64_t end = INT64_MAX);
/// The vector `x` along `axis` of a tensor of that rank.
Value along(Builder& b, Value x, int64_t axis, int64_t rank);
/// 0, 1, ... as int64, along `axis` in the same way.
Value count_along(Builder& b, int64_t count, int64_t axis, int64_t rank);

}  // namespace hr::lower
