#include "ir/builder.h"

#include <algorithm>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "ir/reference.h"

namespace hr::ir {

Region whole(const Shape& shape) { return {Shape(shape.size(), 0), Shape(shape.size(), 1), shape}; }

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool moves_no_data(const Shape& shape, const Axes& order) {
  int64_t previous = -1;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if (axis < previous) return false;
    previous = axis;
  }
  return true;
}

// A lowering may count on an axis that a malformed model's tensor lacks.
static void expect_axis(const Shape& shape, int64_t axis) {
  if (axis < 0 || axis >= std::ssize(shape))
    fail<ShapeError>("a tensor of shape ", shape, " has too few axes for it");
}

Program Builder::finish(Values outputs) && {
  program_.outputs = std::move(outputs);
  return std::move(program_);
}

Tensor Builder::contents(Value value) const {
  HR_ASSERT(is_constant(value));
  const auto* literal = node(value).attrs.get_if<Literal>();
  if (literal != nullptr && literal->file == nullptr) return literal->tensor;
  return evaluate(program_, {value})[0];
}

std::optional<double> Builder::number(Value value) const {
  const auto* literal = node(value).attrs.get_if<Literal>();
  if (literal == nullptr || literal->tensor.size() != 1) return std::nullopt;
  return loader<double>(dtype(value))(literal->tensor.data(), 0);
}

Value Builder::append(Node node) {
  if (program_.size() >= limit_)
    fail<ModelError>("written out for these shapes, the model has more than ", limit_,
                     " operations; use shorter sequences");
  poll_after(64);
  node.is_constant = node.op != Op::kInput &&
                     std::ranges::all_of(node.inputs, [&](Value input) { return is_constant(input); });
  program_.nodes.push_back(std::move(node));
  return {program_.size() - 1};
}

std::optional<Tensor> Builder::fold(const Node& folded) const {
  const int64_t size = folded.type.size();
  if (size == 0) return Tensor::empty(folded.type.dtype, folded.type.shape);
  const auto is_small_literal = [&](Value input) {
    return node(input).op == Op::kConstant && type(input).size() <= kSmall;
  };
  // Only a back end knows how it wants weights packed.
  if (folded.op == Op::kPack) return std::nullopt;
  if (size > kSmall || !std::ranges::all_of(folded.inputs, is_small_literal)) return std::nullopt;
  std::vector<Operand> operands;
  for (const Value input : folded.inputs)
    operands.push_back({&type(input), node(input).get<Literal>().tensor.data()});
  Tensor result = Tensor::empty(folded.type.dtype, folded.type.shape);
  evaluate(folded, operands, result.mutable_data());
  return result;
}

// A plain product with an empty factor. It is replaced as soon as lowering makes it, so no pass meets one.
static bool is_empty_sum(const Builder& b, const Node& product) {
  const Epilogue& epilogue = *product.epilogue();
  if (epilogue.residual || epilogue.rescale || !epilogue.is_linear()) return false;
  return b.type(product.inputs[0]).size() == 0 || b.type(product.inputs[1]).size() == 0;
}

Value Builder::emit(Op op, Values inputs, Attrs attrs) {
  Node fresh = {
      .op = op, .inputs = std::move(inputs), .attrs = std::move(attrs), .origin = origin_, .side = side_};
  for (const Value input : fresh.inputs) HR_ASSERT(input && input.id < program_.size());
  fresh.type = infer_type(program_, fresh);
  if (std::optional<Tensor> folded = fold(fresh)) return constant(std::move(*folded));
  if (fresh.epilogue() != nullptr && is_empty_sum(*this, fresh)) {
    const bool has_bias = fresh.epilogue()->bias;
    return broadcast(has_bias ? fresh.inputs[2] : scalar(fresh.type.dtype, 0), fresh.type.shape);
  }
  return append(std::move(fresh));
}

Value Builder::input(int64_t index, Type type) {
  checked_size(type.shape);
  return append({.op = Op::kInput, .attrs = InputIndex{index}, .type = std::move(type)});
}

Value Builder::constant(Tensor tensor) {
  hasher_.add(tensor.dtype());
  hasher_.add(tensor.shape());
  hasher_.add_bytes(tensor.data(), tensor.byte_size());
  return constant(Literal{std::move(tensor), hasher_.finish()});
}

Value Builder::constant(Literal literal) {
  Type type = {literal.tensor.dtype(), literal.tensor.shape()};
  return append(
      {.op = Op::kConstant, .attrs = std::move(literal), .type = std::move(type), .origin = origin_});
}

Value Builder::scalar(DType dtype, double number) {
  const Value made = constant(scalar_of(dtype, number));
  if (is_half(dtype)) program_.nodes.back().attrs.get<Literal>().unrounded = number;
  return made;
}

Value Builder::cast(Value x, DType to) { return dtype(x) == to ? x : emit(Op::kCast, {x}, Type{to, {}}); }

Value Builder::quantise(Value x, Value scale, Value zero_point) {
  return emit(Op::kQuantise, {cast(x, DType::kFloat32), cast(scale, DType::kFloat32), zero_point});
}

Value Builder::dequantise(Value x, Value scale, Value zero_point) {
  // One of the float8 types has no zero.
  if (!zero_point) zero_point = scalar(is_float(dtype(x)) ? DType::kFloat32 : dtype(x), 0);
  return emit(Op::kDequantise, {x, cast(scale, DType::kFloat32), zero_point});
}

Value Builder::reshape(Value x, Shape target) {
  if (node(x).op == Op::kReshape) x = node(x).inputs[0];
  return shape(x) == target ? x : emit(Op::kReshape, {x}, Type{dtype(x), std::move(target)});
}

Value Builder::expand(Value x, int64_t axis) {
  if (axis != rank(x)) expect_axis(shape(x), axis);
  Shape target = shape(x);
  target.insert(target.begin() + axis, 1);
  return reshape(x, std::move(target));
}

Value Builder::pick(Value x, int64_t axis, int64_t index) {
  expect_axis(shape(x), axis);
  Shape target = shape(x);
  target.erase(target.begin() + axis);
  return reshape(slice(x, axis, index, 1), std::move(target));
}

Value Builder::repeat(Value x, int64_t axis, int64_t times) {
  expect_axis(shape(x), axis);
  Shape spread = shape(x);
  spread.insert(spread.begin() + axis + 1, times);
  Shape joined = shape(x);
  joined[axis] = checked_size({joined[axis], times});
  return reshape(broadcast(expand(x, axis + 1), spread), std::move(joined));
}

Value Builder::broadcast(Value x, const Shape& target) {
  if (checked_size(target) == type(x).size() && broadcast_shapes(shape(x), target) == target)
    return reshape(x, target);
  return emit(Op::kBroadcast, {x}, Type{dtype(x), target});
}

Value Builder::transpose(Value x, Axes order) {
  if (!is_permutation_of_rank(order, rank(x)))
    fail<ShapeError>(order, " is not an order of the axes of shape ", shape(x));
  if (node(x).op == Op::kTranspose) {
    order = permute(node(x).get<Permutation>().axes, order);
    x = node(x).inputs[0];
  }
  return std::ranges::is_sorted(order) ? x : emit(Op::kTranspose, {x}, Permutation{std::move(order)});
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  expect_axis(shape(x), from);
  expect_axis(shape(x), to);
  Axes order = axis_range(0, rank(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, std::move(order));
}

Value Builder::slice(Value x, Region region) {
  for (size_t axis = 0; axis < region.sizes.size(); ++axis) {
    if (region.sizes[axis] <= 1) region.steps[axis] = 1;
  }
  const bool forward = std::ranges::all_of(region.steps, [](int64_t step) { return step == 1; });
  return forward && region.sizes == shape(x) ? x : emit(Op::kSlice, {x}, std::move(region));
}

Value Builder::slice(Value x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  expect_axis(shape(x), axis);
  Region region = whole(shape(x));
  region.starts[axis] = start;
  region.sizes[axis] = size;
  region.steps[axis] = step;
  return slice(x, std::move(region));
}

Value Builder::reverse(Value x, const Axes& axes) {
  Region region = whole(shape(x));
  for (const int64_t axis : axes) {
    region.starts[axis] = shape(x)[axis] - 1;
    region.steps[axis] = -1;
  }
  return slice(x, std::move(region));
}

Value Builder::dilate(Value x, int64_t axis, int64_t step) {
  expect_axis(shape(x), axis);
  Shape wide = shape(x);
  wide[axis] = checked_size({wide[axis], step});
  const Value with_zeros_after_each = reshape(pad(expand(x, axis + 1), axis + 1, 0, step - 1), wide);
  return slice(with_zeros_after_each, axis, 0, wide[axis] - step + 1);
}

Value Builder::pad(Value x, Pads margins, Value fill) {
  const Shape none(rank(x), 0);
  return margins.before == none && margins.after == none ? x : emit(Op::kPad, {x, fill}, std::move(margins));
}

Value Builder::pad(Value x, int64_t axis, int64_t before, int64_t after, double fill) {
  expect_axis(shape(x), axis);
  Pads margins = {Shape(rank(x)), Shape(rank(x))};
  margins.before[axis] = before;
  margins.after[axis] = after;
  return pad(x, std::move(margins), scalar_like(x, fill));
}

Value Builder::concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : emit(Op::kConcat, parts, AlongAxis{axis});
}

Value Builder::gather(Value x, Value indices, int64_t axis) {
  const Value gathered = emit(Op::kGather, {x, indices}, AlongAxis{axis});
  if (!number(indices) || node(gathered).op != Op::kGather) return gathered;
  // One known index is a slice.
  const int64_t index = convert(contents(indices), DType::kInt64).values<int64_t>()[0];
  return reshape(slice(x, axis, checked_index(index, shape(x)[axis]), 1), shape(gathered));
}

Value Builder::reduce(Reduction::Kind kind, Value x, Axes axes) {
  std::ranges::sort(axes);
  return axes.empty() ? x : emit(Op::kReduce, {x}, Reduction{kind, std::move(axes)});
}

Value Builder::matmul_with_vector(Value a, Value b) {
  const bool is_row = rank(a) == 1;
  const Value result = is_row ? matmul(expand(a, 0), b) : matmul(a, expand(b, 1));
  const int64_t added_axis = rank(result) - (is_row && rank(b) > 1 ? 2 : 1);
  Shape squeezed = shape(result);
  squeezed.erase(squeezed.begin() + added_axis);
  return reshape(result, squeezed);
}

Value Builder::matmul(Value a, Value b) {
  if (rank(a) == 0 || rank(b) == 0)
    fail<ShapeError>("shapes ", shape(a), " and ", shape(b), " cannot be multiplied");
  if (rank(a) == 1 || rank(b) == 1) return matmul_with_vector(a, b);
  const auto batch_of = [&](Value x) { return Shape(shape(x).begin(), shape(x).end() - 2); };
  const auto with_batch = [&](Value x, Shape batch) {
    batch.insert(batch.end(), shape(x).end() - 2, shape(x).end());
    return batch;
  };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  a = broadcast(a, with_batch(a, batch));
  // One matrix serves the whole batch without being copied.
  b = product(batch_of(b)) == 1 ? reshape(b, with_batch(b, {})) : broadcast(b, with_batch(b, batch));
  return emit(Op::kMatMul, {a, b}, MatMul{});
}

}  // namespace hr::ir
