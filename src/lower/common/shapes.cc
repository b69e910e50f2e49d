#include "lower/common/shapes.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace hr::lower {

Shape joined(Shape shape, const Shape& rest) {
  shape.insert(shape.end(), rest.begin(), rest.end());
  return shape;
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) shape.insert(shape.end(), part.begin(), part.end());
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

Value transpose_matrices(Builder& b, Value x) {
  const int64_t rank = b.rank(x);
  return rank > 1 ? b.move_axis(x, rank - 1, rank - 2) : x;
}

}  // namespace hr::lower
