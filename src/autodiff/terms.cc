// Adding up the terms of a gradient.
#include <algorithm>
#include <utility>

#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

// The kernel's vectors run along the columns, and it holds this many at once.
constexpr int64_t kWideEnough = 64;

// Whether the operand is one row that has been broadcast over several, as a bias is.
bool takes_column_sums(const Shape& operand, const Shape& term) {
  if (operand.empty()) return false;
  const int64_t columns = operand.back();
  return columns > 1 && product(operand) == columns && term.back() == columns && product(term) > columns;
}

// The sum of the outer products of the rows of `x` and `y`, which are both [1, rows, columns].
Value sum_outer_products(Builder& b, Value x, Value y) {
  const ir::Window pointwise = {
      .taps = {1}, .strides = {1}, .dilations = {1}, .before = {0}, .after = {0}, .output = {b.shape(x)[1]}};
  const Value sums = b.emit(Op::kWeightGradient, {x, y}, ir::WeightGradient{pointwise});
  return b.reshape(sums, {b.shape(x)[2], b.shape(y)[2]});
}

// The rows of all `parts`, as [1, rows, columns].
Value stack_rows(Builder& b, Values parts) {
  for (Value& part : parts) {
    const Shape& shape = b.shape(part);
    part = b.reshape(part, {1, product(shape, 0, std::ssize(shape) - 1), shape.back()});
  }
  return b.concat(parts, 1);
}

// Undoes a broadcast from `target`.
Value sum_to_shape(Builder& b, Value term, const Shape& target) {
  const Shape& shape = b.shape(term);
  if (shape == target) return term;
  if (takes_column_sums(target, shape)) return b.reshape(b.pick(column_sums(b, term, term), 0, 0), target);
  const int64_t added_axes = std::ssize(shape) - std::ssize(target);
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && (axis < added_axes || target[axis - added_axes] == 1)) axes.push_back(axis);
  }
  return b.reshape(b.reduce(ir::Reduction::kSum, term, axes), target);
}

}  // namespace

Value column_sums(Builder& b, Value x, Value y, Value centre) {
  const Value zeros = b.filled(b.dtype(x), {b.shape(x).back()}, 0);
  return b.emit(Op::kColumnSums, {x, y, zeros, centre ? centre : zeros});
}

void RuleContext::add_gradient(size_t i, Value term) const {
  if (needs_gradient(i)) terms[i]->add(b, sum_to_shape(b, term, b.shape(input(i))));
}

void RuleContext::add_product_gradient(size_t i, Value first, Value second) const {
  if (!needs_gradient(i)) return;
  const Shape& target = b.shape(input(i));
  if (b.shape(first) == b.shape(second) && takes_column_sums(target, b.shape(first))) {
    const Value sums_of_products = b.pick(column_sums(b, first, second), 0, 1);
    terms[i]->add(b, b.reshape(sums_of_products, target));
  } else {
    add_gradient(i, b.mul(first, second));
  }
}

// Parts that do not overlap are joined, so the steps of a sequence cost one pass and not one each.
void GradientTerms::add_parts(Builder& b, const ir::Type& type) {
  std::ranges::stable_sort(parts_, {}, [](const Part& part) { return std::pair(part.axis, part.start); });
  while (!parts_.empty()) {
    const int64_t axis = parts_[0].axis;
    int64_t end = 0;
    Values pieces;
    const auto fill_to = [&](int64_t start) {
      Shape gap = type.shape;
      gap[axis] = start - end;
      if (gap[axis] > 0) pieces.push_back(b.filled(type.dtype, gap, 0));
    };
    std::vector<Part> rest;
    for (const Part& part : parts_) {
      if (part.axis != axis || part.start < end) {
        rest.push_back(part);
        continue;
      }
      fill_to(part.start);
      pieces.push_back(part.value);
      end = part.start + b.shape(part.value)[axis];
    }
    fill_to(type.shape[axis]);
    add(b, b.concat(pieces, axis));
    parts_ = std::move(rest);
  }
}

void GradientTerms::add_outers(Builder& b, Value of) {
  const Value x = stack_rows(b, lefts_);
  const Value y = stack_rows(b, rights_);
  const int64_t rows = b.shape(x)[2];
  const int64_t columns = b.shape(y)[2];
  const int64_t rank = b.rank(of);
  // Weights that are stored transposed get their gradient that way, and the two transposes cancel.
  const auto* order = b.node(of).attrs.get_if<ir::Permutation>();
  const bool is_stored_transposed = order != nullptr && order->axes[rank - 2] > order->axes[rank - 1];
  const bool is_narrow = std::min(rows, columns) < kWideEnough;
  const bool computes_transpose = is_narrow ? rows > columns : is_stored_transposed;

  if (!computes_transpose) {
    add(b, b.reshape(sum_outer_products(b, x, y), b.shape(of)));
  } else if (is_stored_transposed) {
    const Shape& stored_shape = b.shape(b.node(of).inputs[0]);
    add(b, b.transpose(b.reshape(sum_outer_products(b, y, x), stored_shape), order->axes));
  } else {
    add(b, b.reshape(b.transpose(sum_outer_products(b, y, x), {1, 0}), b.shape(of)));
  }
}

Value GradientTerms::total(Builder& b, Value of) && {
  if (!lefts_.empty()) add_outers(b, of);
  add_parts(b, b.type(of));
  return sum_;
}

}  // namespace hr::autodiff
