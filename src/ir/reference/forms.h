// What the files of the reference evaluator share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/interrupt.h"
#include "ir/reference.h"
#include "ir/reference/scalar.h"

namespace hr::ir::reference {

using Index = std::array<int64_t, kMaxRank>;
using Operands = std::span<const Operand>;

/// Computes a node whose result is not empty.
using Form = void (*)(const Node& node, Operands in, void* out);

// Each file has the forms of one group of operations, and gives null for any other.
Form elementwise_form(Op op);
Form movement_form(Op op);
Form reduction_form(Op op);
Form product_form(Op op);
Form quantisation_form(Op op);
Form block_form(Op op);
Form sampling_form(Op op);
Form generator_form(Op op);
Form attention_form(Op op);
Form cached_attention_form(Op op);
Form recurrent_form(Op op);
Form fourier_form(Op op);
Form training_form(Op op);
Form tabular_form(Op op);

template <class T>
const T* elements(const Operand& operand) {
  return static_cast<const T*>(operand.data);
}

/// Calls `visit(index, position)` for each element, in row-major order.
template <class Visit>
void for_each_index(std::span<const int64_t> shape, Visit visit) {
  constexpr int64_t kPollInterval = 1024;
  Index index = {};
  const int64_t size = product(shape);
  for (int64_t position = 0; position < size; ++position) {
    if (position % kPollInterval == 0) poll_after(std::min(size, kPollInterval));
    visit(index, position);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      ++index[axis];
      if (index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

/// Where `index`, of the given rank, falls in a dense tensor that is broadcast to that rank.
inline int64_t position_in(const Shape& shape, const Index& index, int64_t rank) {
  const int64_t* last_axes = index.data() + (rank - std::ssize(shape));
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : last_axes[axis]);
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

}  // namespace hr::ir::reference
