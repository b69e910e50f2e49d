// Adding up the terms of a gradient.
#include <algorithm>

#include "autodiff/rules.h"

namespace hr::autodiff {
namespace {

// The kernel's vectors run along the columns, and it holds this many at once.
constexpr int64_t kWideEnough = 64;

bool takes_column_sums(const Shape& operand, const Shape& term) {
  return !operand.empty() && product(operand) == operand.back() && operand.back() == term.back() &&
         operand.back() > 1 && product(term) > operand.back();
}

Value outer(Builder& b, Value x, Value y) {
  const ir::Window window = {{1}, {1}, {1}, {0}, {0}, {b.shape(x)[1]}};
  return b.reshape(b.emit(Op::kWeightGradient, {x, y}, ir::WeightGradient{window}),
                   {b.shape(x)[2], b.shape(y)[2]});
}

}  // namespace

Value column_sums(Builder& b, Value x, Value y, Value centre) {
  const Value zeros = b.filled(b.dtype(x), {b.shape(x).back()}, 0);
  return b.emit(Op::kColumnSums, {x, y, zeros, centre ? centre : zeros});
}

void Site::give(size_t i, Value term) const {
  if (!wants(i)) return;
  const Shape &target = b.shape(in(i)), &shape = b.shape(term);
  if (shape == target) return terms[i]->add(b, term);
  if (takes_column_sums(target, shape))
    return terms[i]->add(b, b.reshape(b.pick(column_sums(b, term, term), 0, 0), target));
  Axes axes;
  for (int64_t axis = 0, lead = std::ssize(shape) - std::ssize(target); axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && (axis < lead || target[axis - lead] == 1)) axes.push_back(axis);
  }
  terms[i]->add(b, b.reshape(b.reduce(ir::Reduction::kSum, term, axes), target));
}

void Site::give_product(size_t i, Value first, Value second) const {
  if (!wants(i)) return;
  if (b.shape(first) != b.shape(second) || !takes_column_sums(b.shape(in(i)), b.shape(first)))
    return give(i, b.mul(first, second));
  terms[i]->add(b, b.reshape(b.pick(column_sums(b, first, second), 0, 1), b.shape(in(i))));
}

// Parts that do not overlap are joined, so the steps of a sequence cost one pass and not one each.
void Terms::add_parts(Builder& b, const ir::Type& type) {
  std::ranges::stable_sort(parts_, {}, [](const Part& part) { return std::pair(part.axis, part.start); });
  while (!parts_.empty()) {
    const int64_t axis = parts_[0].axis;
    int64_t end = 0;
    Values pieces;
    const auto fill_to = [&](int64_t start) {
      Shape gap = type.shape;
      if ((gap[axis] = start - end) > 0) pieces.push_back(b.filled(type.dtype, gap, 0));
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

void Terms::add_outers(Builder& b, Value of) {
  for (Values* factors : {&lefts_, &rights_}) {
    for (Value& x : *factors) x = b.reshape(x, {1, product(b.shape(x), 0, b.rank(x) - 1), b.shape(x).back()});
  }
  const Value x = b.concat(lefts_, 1), y = b.concat(rights_, 1);
  const int64_t rows = b.shape(x)[2], columns = b.shape(y)[2], rank = b.rank(of);
  // Weights that are stored transposed get their gradient that way, and the two transposes cancel.
  const auto* order = std::get_if<ir::Permutation>(&b.node(of).attrs);
  const bool is_stored_turned = order != nullptr && order->axes[rank - 2] > order->axes[rank - 1];
  const bool turns = std::min(rows, columns) < kWideEnough ? rows > columns : is_stored_turned;
  if (!turns) return add(b, b.reshape(outer(b, x, y), b.shape(of)));
  if (is_stored_turned)
    return add(b, b.transpose(b.reshape(outer(b, y, x), b.shape(b.node(of).inputs[0])), order->axes));
  add(b, b.reshape(b.transpose(outer(b, y, x), {1, 0}), b.shape(of)));
}

Value Terms::total(Builder& b, Value of) && {
  if (!lefts_.empty()) add_outers(b, of);
  add_parts(b, b.type(of));
  return sum_;
}

}  // namespace hr::autodiff
