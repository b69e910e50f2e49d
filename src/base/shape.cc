#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace hr {

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

int64_t product(const Shape& shape, int64_t begin, int64_t end) {
  return product(std::span(shape).subspan(begin, end - begin));
}

int64_t checked_size(const Shape& shape) {
  if (shape.size() > kMaxRank)
    fail<ShapeError>("a tensor has ", shape.size(), " axes; the limit is ", kMaxRank);
  // Zeros are left out, so that the product of any subset of the axes is in range too.
  int64_t size = 1;
  for (const int64_t axis : shape) {
    if (axis < 0) fail<ShapeError>("shape ", shape, " has a negative size");
    if (__builtin_mul_overflow(size, std::max<int64_t>(axis, 1), &size) || size > kMaxElements) {
      fail<ShapeError>("shape ", shape, " is too large; the limit is 2^48 elements");
    }
  }
  return product(shape);
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Strides broadcast_strides(const Shape& shape, const Shape& target) {
  Strides strides(target.size());
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    strides[target.size() - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  for (size_t back = 1; back <= shorter.size(); ++back) {
    int64_t& size = result[result.size() - back];
    const int64_t other = shorter[shorter.size() - back];
    if (size != other && size != 1 && other != 1) {
      fail<ShapeError>("shapes ", a, " and ", b, " do not broadcast: ", size, " is not ", other);
    }
    if (size == 1) size = other;
  }
  return result;
}

Axes axis_range(int64_t begin, int64_t end) {
  Axes axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

std::vector<int64_t> permute(const std::vector<int64_t>& values, const Axes& order) {
  std::vector<int64_t> result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[i] = values[order[i]];
  return result;
}

Axes inverse(const Axes& order) {
  Axes result(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

bool is_permutation_of_rank(const Axes& order, int64_t rank) {
  if (std::ssize(order) != rank || rank > kMaxRank) return false;
  uint32_t seen = 0;
  for (const int64_t axis : order) {
    if (axis < 0 || axis >= rank) return false;
    seen |= 1U << axis;
  }
  return seen == (1U << rank) - 1;
}

}  // namespace hr
