#include "lower/common/shapes.h"

#include <algorithm>

namespace hr::lower {

Shape joined(Shape shape, const Shape& rest) {
  shape.insert(shape.end(), rest.begin(), rest.end());
  return shape;
}

Shape part_of(const Shape& shape, int64_t begin, int64_t end) {
  return {shape.begin() + begin, shape.begin() + std::min(end, std::ssize(shape))};
}

Value along(Builder& b, Value x, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = b.type(x).size();
  return b.reshape(x, std::move(shape));
}

Value count_along(Builder& b, int64_t count, int64_t axis, int64_t rank) {
  return along(b, b.iota(DType::kInt64, count), axis, rank);
}

}  // namespace hr::lower
