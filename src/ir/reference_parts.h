// What the files of the reference evaluator share.
#pragma once

#include <array>

#include "base/interrupt.h"
#include "ir/reference.h"

namespace hr::ir::reference {

using Index = std::array<int64_t, kMaxRank>;
using Operands = std::span<const Operand>;

/// Calls `visit(index, position)` for each element, in row-major order.
template <class Visit>
void for_each_index(std::span<const int64_t> shape, Visit visit) {
  Index index = {};
  const int64_t size = product(shape);
  for (int64_t position = 0; position < size; ++position) {
    if (position % 1024 == 0) poll_after(std::min<int64_t>(size, 1024));
    visit(index, position);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

/// Where `index`, of the given rank, falls in a dense tensor that is broadcast to that rank.
inline int64_t position_in(const Shape& shape, const Index& index, int64_t rank) {
  const int64_t* own = index.data() + (rank - std::ssize(shape));
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : own[axis]);
  return position;
}

inline int64_t position_in(const Shape& shape, const Index& index) {
  return position_in(shape, index, std::ssize(shape));
}

/// Calls `visit(tap, position of the pixel's first channel)` for the taps that fall inside x. Returns how
/// many fall inside x or its declared padding.
template <class Visit>
int64_t for_each_tap(const Window& window, const Shape& x, const Index& output, Visit visit) {
  int64_t within_padding = 0;
  for_each_index(window.taps, [&](const Index& tap, int64_t number) {
    Index pixel = {output[0]};
    bool inside = true;
    for (size_t axis = 0; axis < window.taps.size(); ++axis) {
      const int64_t at =
          output[axis + 1] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.before[axis];
      if (at >= x[axis + 1] + window.after[axis]) return;
      inside = inside && at >= 0 && at < x[axis + 1];
      pixel[axis + 1] = at;
    }
    ++within_padding;
    if (inside) visit(number, position_in(x, pixel));
  });
  return within_padding;
}

/// One element-wise operation, other than kCast and kClamp, on values of a wide type.
template <class Wide>
Wide apply(Op op, Wide a, Wide b = {}, Wide c = {});
double clamp(double x, const Bounds& bounds);
int32_t requantised(int32_t sum, int32_t multiplier, int32_t shift, const Requantising& how);

void elementwise(const Node& node, Operands in, void* out);
void movement(const Node& node, Operands in, void* out);
void reduction(const Node& node, Operands in, void* out);
void multiply(const Node& node, Operands in, void* out);
void attention(const Node& node, Operands in, void* out);
void pool(const Node& node, Operands in, void* out);
void scatter(const Node& node, Operands in, void* out);
void resample(const Node& node, Operands in, void* out);
void roi_align(const Node& node, Operands in, void* out);
void roi_align_gradient(const Node& node, Operands in, void* out);
void training(const Node& node, Operands in, void* out);
void recurrent(const Node& node, Operands in, void* out);
void fourier(const Node& node, Operands in, void* out);
void requantise(const Node& node, Operands in, void* out);
void lookup(const Node& node, Operands in, void* out);

}  // namespace hr::ir::reference
