// Small helpers for shapes and axes.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "lower/node_context.h"

namespace hr::lower {

/// `shape`, followed by the sizes of `rest`.
Shape joined(Shape shape, const Shape& rest);
Shape joined(std::initializer_list<Shape> parts);
/// The sizes of axes [begin, end) of `shape`.
Shape part_of(const Shape& shape, int64_t begin, int64_t end = INT64_MAX);

/// Reshapes the vector `x` so that it broadcasts along `axis` of a tensor of that rank.
Value along(Builder& b, Value x, int64_t axis, int64_t rank);
/// 0, 1, ..., count - 1 as int64, shaped in the same way.
Value count_along(Builder& b, int64_t count, int64_t axis, int64_t rank);
/// Swaps the last two axes. A vector stays as it is.
Value transpose_matrices(Builder& b, Value x);

}  // namespace hr::lower
