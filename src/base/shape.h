// Arithmetic on shapes and axes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/tensor.h"

namespace hr {

using Axes = std::vector<int64_t>;
using Strides = std::vector<int64_t>;

inline constexpr int kMaxRank = 16;
/// Far above any real tensor, and low enough that sums and byte counts of sizes cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Of a shape that has passed `checked_size`.
int64_t product(std::span<const int64_t> sizes);
/// Of the axes in [begin, end).
int64_t product(const Shape& shape, int64_t begin, int64_t end);
/// The number of elements. Throws ShapeError on a negative size or past the limits above.
int64_t checked_size(const Shape& shape);

Strides dense_strides(const Shape& shape);
/// Strides that read a dense `shape` as if it had been broadcast to `target`.
Strides broadcast_strides(const Shape& shape, const Shape& target);
/// NumPy's rule. Throws ShapeError.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// begin, begin + 1, ..., end - 1
Axes axis_range(int64_t begin, int64_t end);
/// result[i] = values[order[i]]
std::vector<int64_t> permute(const std::vector<int64_t>& values, const Axes& order);
Axes inverse(const Axes& order);
bool is_permutation_of_rank(const Axes& order, int64_t rank);

}  // namespace hr
