// Moves data while it is still quantised. That is done only on demand, for a reader that wants quantised
// values. For any other, it would put a copy in the middle of what could be one formula.
#include <utility>

#include "ir/quantisation.h"
#include "passes/quantisation/steps.h"

namespace hr::ir::quantisation {
namespace {

// Gives the axis along which the parameters vary, in `axis`. False if there are several, as with blocks.
bool find_axis(const Shape& parameter, size_t rank, std::optional<int64_t>& axis) {
  const Shape shape = with_rank(parameter, rank);
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] == 1) continue;
    if (axis && axis != i) return false;
    axis = i;
  }
  return true;
}

Value as_scalar_or_vector(Builder& b, Value parameter) {
  const int64_t size = b.type(parameter).size();
  return b.reshape(parameter, size == 1 ? Shape() : Shape{size});
}

// Where an axis is after a reshape. Nothing if it is split, or joined with another.
std::optional<int64_t> axis_after_reshape(const Shape& from, int64_t axis, const Shape& to) {
  const int64_t outer = product(from, 0, axis);
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    if (to[i] == from[axis] && product(to, 0, i) == outer) return i;
  }
  return std::nullopt;
}

// A copy that other nodes read too would be made twice. Convolutions do that with their transposes anyway.
bool is_worth_repeating(const Rewriter& b, Value x) {
  const Node& node = b.node(x);
  switch (node.op) {
    case Op::kReshape:
    case Op::kTranspose: return true;
    case Op::kSlice:
    case Op::kGather: return b.used_once(x);
    case Op::kPad: return b.used_once(x) && b.number(node.inputs[1]) == 0;
    default: return false;
  }
}

std::optional<Quantised> repeat_move(Builder& b, const Node& move, Quantised x) {
  if (move.op == Op::kTranspose) {
    const Axes& order = move.get<Permutation>().axes;
    if (x.axis) x.axis = inverse(order)[*x.axis];
    x.values = b.transpose(x.values, order);
  } else if (move.op == Op::kReshape) {
    if (x.axis) {
      x.axis = axis_after_reshape(b.shape(x.values), *x.axis, move.type.shape);
      if (!x.axis) return std::nullopt;
    }
    x.values = b.reshape(x.values, move.type.shape);
  } else {
    if (x.axis) return std::nullopt;
    Values inputs = move.inputs;
    inputs[0] = x.values;
    if (move.op == Op::kPad) inputs[1] = x.zero_point;
    x.values = b.emit(move.op, std::move(inputs), move.attrs);
  }
  return x;
}

std::optional<Quantised> search_through_moves(Rewriter& b, Value x, int moves_left) {
  if (moves_left == 0 || !is_worth_repeating(b, x)) return dequantised_from(b, x);
  const Node& move = b.node(x);
  const std::optional<Quantised> before = search_through_moves(b, move.inputs[0], moves_left - 1);
  return before ? repeat_move(b, move, *before) : std::nullopt;
}

// Whether `quantise` would turn what `x` stands for back into the same values.
bool is_undone_by(const Builder& b, const std::optional<Quantised>& x, const Node& quantise) {
  return x && b.dtype(x->values) == quantise.type.dtype &&
         known_parameters(b, x->scale, x->zero_point) == known_parameters(b, quantise);
}

// The greatest number has the greatest quantised value, so the scale need not be applied.
Replacement pool_unscaled(Rewriter& b, const Node& pool, const Node& quantise) {
  if (pool.get<Pool>().kind != Pool::kMax || !b.used_once(pool.inputs[0])) return std::nullopt;
  const std::optional<Quantised> x = dequantised_from(b, pool.inputs[0]);
  if (!is_undone_by(b, x, quantise)) return std::nullopt;
  b.set_origin(pool.origin);
  const Value pooled = b.emit(Op::kPool, {b.cast(x->values, DType::kFloat32)}, pool.attrs);
  b.set_origin(quantise.origin);
  // This is how lowering pools bytes too, so a back end has one form to look for.
  if (quantise.type.dtype == DType::kUInt8) return b.cast(pooled, DType::kUInt8);
  return b.quantise(pooled, b.scalar(DType::kFloat32, 1), b.scalar(quantise.type.dtype, 0));
}

// The floats of the whole image would otherwise be stored for the sake of a few means.
Replacement mean_unscaled(Rewriter& b, const Node& reduce) {
  const auto& reduction = reduce.get<Reduction>();
  const Node* dequantise = b.made_by(Op::kDequantise, reduce.inputs[0]);
  if (reduction.kind != Reduction::kMean || dequantise == nullptr) return std::nullopt;
  const Value values = dequantise->inputs[0];
  if (b.dtype(values) != DType::kUInt8 || !known_parameters(b, *dequantise)) return std::nullopt;
  const Value mean = b.reduce(Reduction::kMean, b.cast(values, DType::kFloat32), reduction.axes);
  return b.mul(b.sub(mean, b.cast(dequantise->inputs[2], DType::kFloat32)), dequantise->inputs[1]);
}

// Each part is requantised instead of being dequantised, which adds no step, and the bytes are joined.
Replacement concat_quantised(Rewriter& b, const Node& concat, const Node& quantise) {
  Values parts;
  for (const Value part : concat.inputs) {
    const std::optional<Quantised> x = dequantised_from(b, part);
    if (is_undone_by(b, x, quantise)) {
      parts.push_back(x->values);
    } else if (x && b.used_once(part)) {
      parts.push_back(b.quantise(part, quantise.inputs[1], quantise.inputs[2]));
    } else {
      return std::nullopt;
    }
  }
  b.set_origin(concat.origin);
  return b.emit(Op::kConcat, std::move(parts), concat.attrs);
}

}  // namespace

std::optional<Parameters> known_parameters(const Builder& b, Value scale, Value zero_point) {
  if (b.rank(scale) > 0 || b.rank(zero_point) > 0) return std::nullopt;
  const std::optional<double> known_scale = b.number(scale);
  const std::optional<double> known_zero_point = b.number(zero_point);
  if (!known_scale || !known_zero_point) return std::nullopt;
  const bool is_ordinary = *known_scale >= 0x1p-64 && *known_scale <= 0x1p64;
  return is_ordinary ? std::optional(Parameters{*known_scale, *known_zero_point}) : std::nullopt;
}

std::optional<Parameters> known_parameters(const Builder& b, const Node& node) {
  return known_parameters(b, node.inputs[1], node.inputs[2]);
}

std::optional<Quantised> dequantised_from(Rewriter& b, Value x) {
  const Node* node = b.made_by(Op::kDequantise, x);
  if (node == nullptr) return std::nullopt;
  const Value values = node->inputs[0];
  const Value scale = node->inputs[1];
  const Value zero_point = node->inputs[2];
  if (!is_byte_integer(b.dtype(values)) || b.dtype(zero_point) != b.dtype(values)) return std::nullopt;
  if (b.shape(values) != node->type.shape) return std::nullopt;
  std::optional<int64_t> axis;
  for (const Value parameter : {scale, zero_point}) {
    if (!find_axis(b.shape(parameter), node->type.shape.size(), axis)) return std::nullopt;
  }
  return Quantised{values, as_scalar_or_vector(b, scale), as_scalar_or_vector(b, zero_point), axis};
}

std::optional<Quantised> move_before_dequantising(Rewriter& b, Value x) {
  constexpr int kMaxMoves = 8;
  return search_through_moves(b, x, kMaxMoves);
}

Replacement prefer_unsigned(Rewriter& b, const Node& node) {
  const Node* quantise = node.op == Op::kDequantise ? b.made_by(Op::kQuantise, node.inputs[0]) : nullptr;
  if (quantise == nullptr || quantise->is_constant || quantise->type.dtype != DType::kInt8)
    return std::nullopt;
  const std::optional<Parameters> to = known_parameters(b, *quantise);
  const std::optional<Parameters> from = known_parameters(b, node);
  if (!to || !from || b.dtype(node.inputs[2]) != DType::kInt8) return std::nullopt;
  const auto raised = [&](double zero_point) { return b.scalar(DType::kUInt8, zero_point + 128); };
  b.set_origin(quantise->origin);
  const Value bytes = b.quantise(quantise->inputs[0], quantise->inputs[1], raised(to->zero_point));
  b.set_origin(node.origin);
  return b.dequantise(bytes, node.inputs[1], raised(from->zero_point));
}

Replacement skip_dequantising(Rewriter& b, const Node& node) {
  if (node.op == Op::kReduce) return mean_unscaled(b, node);
  if (node.op != Op::kQuantise || !known_parameters(b, node)) return std::nullopt;
  const Value x = node.inputs[0];
  const Node& before = b.node(x);
  if (before.op == Op::kPool && b.used_once(x)) return pool_unscaled(b, before, node);
  if (before.op == Op::kConcat && b.used_once(x)) return concat_quantised(b, before, node);
  const std::optional<Quantised> moved = move_before_dequantising(b, x);
  return is_undone_by(b, moved, node) ? Replacement(moved->values) : std::nullopt;
}

}  // namespace hr::ir::quantisation
