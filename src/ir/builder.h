#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/program.h"

namespace hr::ir {

/// Appends typed nodes to a program. Operations on small constants are computed on the spot, which
/// is how shape arithmetic vanishes, and operations that change nothing are left out.
class Builder {
 public:
  /// Up to this many elements, a constant is computed at once and keyed by its contents.
  static constexpr int64_t kSmall = 64;

  Builder() = default;
  /// Appends to the nodes of `program`.
  explicit Builder(Program program) : program_(std::move(program)) {}

  const Program& program() const { return program_; }
  Program finish(Values outputs) &&;

  const Node& node(Value value) const { return program_[value]; }
  const Type& type(Value value) const { return node(value).type; }
  const Shape& shape(Value value) const { return type(value).shape; }
  DType dtype(Value value) const { return type(value).dtype; }
  int64_t rank(Value value) const { return type(value).rank(); }
  bool is_constant(Value value) const { return node(value).is_constant; }
  /// The contents of a value that depends on no input.
  Tensor contents(Value value) const;
  /// The number in a constant of one element.
  std::optional<double> number(Value value) const;

  /// New nodes are attributed to this source node.
  void set_origin(int32_t origin) { origin_ = origin; }
  void set_side(Side side) { side_ = side; }
  /// A program that grows past this many nodes is refused with a ModelError.
  void set_limit(int32_t nodes) { limit_ = nodes; }
  Value emit(Op op, Values inputs, Attrs attrs = {});
  /// Records that `value` also does the work of the source nodes of `other`.
  void absorb(Value value, const Node& other) { program_.nodes[value.id].absorb(other); }
  /// Appends a node whose type is already known.
  Value append(Node node);

  Value input(int64_t index, Type type);
  Value constant(Tensor tensor);
  Value constant(Literal literal);
  Value scalar(DType dtype, double number);
  Value scalar_like(Value like, double number) { return scalar(dtype(like), number); }
  Value filled(DType dtype, const Shape& shape, double number) {
    return broadcast(scalar(dtype, number), shape);
  }
  Value integer(int64_t number) { return constant(Tensor::scalar(number)); }
  Value iota(DType dtype, int64_t count) { return emit(Op::kIota, {}, Type{dtype, {count}}); }

  Value unary(Op op, Value x) { return emit(op, {x}); }
  Value binary(Op op, Value a, Value b) { return emit(op, {a, b}); }
  Value add(Value a, Value b) { return binary(Op::kAdd, a, b); }
  Value sub(Value a, Value b) { return binary(Op::kSub, a, b); }
  Value mul(Value a, Value b) { return binary(Op::kMul, a, b); }
  Value div(Value a, Value b) { return binary(Op::kDiv, a, b); }
  Value add(Value a, double b) { return add(a, scalar_like(a, b)); }
  Value mul(Value a, double b) { return b == 1 ? a : mul(a, scalar_like(a, b)); }
  Value div(Value a, double b) { return div(a, scalar_like(a, b)); }
  Value min(Value a, Value b) { return binary(Op::kMin, a, b); }
  Value max(Value a, Value b) { return binary(Op::kMax, a, b); }
  Value less_equal(Value a, Value b) { return binary(Op::kLessEqual, a, b); }
  Value less(Value a, Value b) { return binary(Op::kLess, a, b); }
  Value equal(Value a, Value b) { return binary(Op::kEqual, a, b); }
  Value logical_not(Value x) { return equal(x, scalar(DType::kBool, 0)); }
  Value select(Value condition, Value yes, Value no) { return emit(Op::kSelect, {condition, yes, no}); }
  Value clamp(Value x, float low, float high) { return emit(Op::kClamp, {x}, Bounds{low, high}); }
  /// The same, but NaN becomes `low`.
  Value saturate(Value x, float low, float high) {
    return emit(Op::kClamp, {x}, Bounds{.low = low, .high = high, .replaces_nan = true});
  }
  Value cast(Value x, DType to);
  /// The result has the zero point's type.
  Value quantise(Value x, Value scale, Value zero_point);
  /// The result is float32. The zero point may be left out.
  Value dequantise(Value x, Value scale, Value zero_point = {});

  Value reshape(Value x, Shape shape);
  /// Adds an axis of size 1.
  Value expand(Value x, int64_t axis);
  /// Drops an axis, keeping the elements at `index` along it.
  Value pick(Value x, int64_t axis, int64_t index);
  /// Repeats each element along `axis`.
  Value repeat(Value x, int64_t axis, int64_t times);
  Value broadcast(Value x, const Shape& shape);
  Value transpose(Value x, Axes order);
  /// Moves one axis and keeps the order of the others.
  Value move_axis(Value x, int64_t from, int64_t to);
  Value slice(Value x, Region region);
  Value slice(Value x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
  Value reverse(Value x, const Axes& axes);
  /// Puts `step` - 1 zeros between neighbours.
  Value dilate(Value x, int64_t axis, int64_t step);
  Value pad(Value x, Pads margins, Value fill);
  Value pad(Value x, int64_t axis, int64_t before, int64_t after, double fill = 0);
  Value concat(const Values& parts, int64_t axis);
  Value gather(Value x, Value indices, int64_t axis);

  Value reduce(Reduction::Kind kind, Value x, Axes axes);
  /// NumPy's matmul: batch axes broadcast, and a vector counts as one row or column.
  Value matmul(Value a, Value b);

 private:
  std::optional<Tensor> fold(const Node& node) const;
  Value matmul_with_vector(Value a, Value b);

  Program program_;
  Hasher hasher_;
  int32_t origin_ = -1;
  int32_t limit_ = INT32_MAX;
  Side side_ = Side::kEither;
};

/// The whole of a tensor, to be narrowed axis by axis.
Region whole(const Shape& shape);
/// `shape` with axes of size 1 in front, up to `rank` axes.
Shape with_rank(Shape shape, size_t rank);
/// Whether transposing by `order` leaves the elements where they are.
bool moves_no_data(const Shape& shape, const Axes& order);

}  // namespace hr::ir
