#include "cuda/codegen/strided_shape.h"

namespace hr::cuda {

StridedShape StridedShape::coalesced() const {
  StridedShape result;
  result.strides.resize(strides.size());
  const auto continues_last_axis = [&](size_t axis) {
    if (result.shape.empty()) return false;
    for (size_t i = 0; i < strides.size(); ++i) {
      if (result.strides[i].back() != strides[i][axis] * shape[axis]) return false;
    }
    return true;
  };
  const auto add_axis = [&] {
    result.shape.push_back(1);
    for (Strides& tensor : result.strides) tensor.push_back(1);
  };

  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!continues_last_axis(axis)) add_axis();
    result.shape.back() *= shape[axis];
    for (size_t i = 0; i < strides.size(); ++i) result.strides[i].back() = strides[i][axis];
  }
  if (result.shape.empty()) add_axis();
  return result;
}

}  // namespace hr::cuda
