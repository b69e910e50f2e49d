#include <algorithm>
#include <utility>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

// Element-wise operations broadcast by themselves, so they can work on less and expand afterwards.
Replacement broadcast_later(Rewriter& b, const Node& node) {
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    if (const Node* broadcast = b.made_by(Op::kBroadcast, input)) input = broadcast->inputs[0];
  }
  if (inputs == node.inputs) return std::nullopt;
  return b.broadcast(b.emit(node.op, std::move(inputs), node.attrs), node.type.shape);
}

// A border of zeros, or of an integer convolution's zero point, is the window's own padding.
Replacement absorb_padding(Rewriter& b, const Node& node) {
  const Node* pad = b.made_by(Op::kPad, node.inputs[0]);
  if (pad == nullptr || b.type(pad->inputs[0]).size() == 0) return std::nullopt;
  Conv conv = node.get<Conv>();
  if (b.number(pad->inputs[1]) != conv.padding_value) return std::nullopt;
  if (!conv.window.absorb(pad->get<Pads>())) return std::nullopt;
  Values inputs = node.inputs;
  inputs[0] = pad->inputs[0];
  return b.emit(Op::kConv, std::move(inputs), std::move(conv));
}

// A transpose that nothing has cancelled has less to move before an enlargement, such as that of a
// segmentation's result. Resampling is slow along the last axis, so that is left as it is.
Replacement transpose_before_enlarging(Rewriter& b, const Node& transpose) {
  const Node* resample = b.made_by(Op::kResample, transpose.inputs[0]);
  if (resample == nullptr || !b.used_once(transpose.inputs[0])) return std::nullopt;
  const Axes& order = transpose.get<Permutation>().axes;
  const int64_t axis = inverse(order)[resample->get<AlongAxis>().axis];
  if (axis == transpose.type.rank() - 1 || b.type(resample->inputs[0]).size() >= resample->type.size())
    return std::nullopt;
  Values inputs = resample->inputs;
  inputs[0] = b.transpose(inputs[0], order);
  b.set_origin(resample->origin);
  return b.emit(Op::kResample, std::move(inputs), AlongAxis{axis});
}

bool is_plain_float_product(const Rewriter& b, Value x) {
  const Node* product = b.made_by(Op::kMatMul, x);
  return product != nullptr && b.used_once(x) && product->inputs.size() == 2 &&
         product->epilogue()->is_linear() && product->type.dtype == DType::kFloat32 &&
         product->type.size() > 0;
}

// An einsum or a dense layer flattens its batch axes for a product, and restores them. Without that, the
// later passes see the bias or the softmax that follows.
Replacement keep_batch_axes(Rewriter& b, const Node& reshape) {
  const Shape& shape = reshape.type.shape;
  if (shape.size() < 2 || !is_plain_float_product(b, reshape.inputs[0])) return std::nullopt;
  const Node& product = b.node(reshape.inputs[0]);
  const Value left = product.inputs[0];
  const Value right = product.inputs[1];
  const bool has_one_matrix = b.rank(right) == 2;
  const int64_t kept_axes = has_one_matrix ? 1 : 2;
  if (!std::equal(shape.end() - kept_axes, shape.end(), product.type.shape.end() - kept_axes))
    return std::nullopt;
  const auto with_batch = [&](Value x) {
    Shape target = shape;
    std::copy(b.shape(x).end() - kept_axes, b.shape(x).end(), target.end() - kept_axes);
    return b.reshape(x, target);
  };
  b.set_origin(product.origin);
  return b.emit(Op::kMatMul, {with_batch(left), has_one_matrix ? right : with_batch(right)}, product.attrs);
}

// Keras adds a projection's bias after it has split the columns into heads.
Replacement add_bias_before_splitting(Rewriter& b, const Node& sum) {
  const Node* split = b.made_by(Op::kReshape, sum.inputs[0]);
  const Value bias = sum.inputs[1];
  if (split == nullptr || split->type != sum.type || !b.used_once(sum.inputs[0]) || !b.is_constant(bias))
    return std::nullopt;
  const Value product = split->inputs[0];
  if (!is_plain_float_product(b, product) || b.type(bias).size() != b.shape(product).back())
    return std::nullopt;
  // It must span the last axes, and no others.
  const auto first = std::ranges::find_if(b.shape(bias), [](int64_t size) { return size != 1; });
  if (!std::equal(first, b.shape(bias).end(), sum.type.shape.end() - (b.shape(bias).end() - first)))
    return std::nullopt;
  return b.reshape(b.add(product, b.reshape(bias, {b.type(bias).size()})), sum.type.shape);
}

Replacement simplify_move(Rewriter& b, const Node& node) {
  const Value x = node.inputs[0];
  const bool is_idle_transpose =
      node.op == Op::kTranspose && moves_no_data(b.shape(x), node.get<Permutation>().axes);
  if (const Replacement product = node.op == Op::kReshape ? keep_batch_axes(b, node) : std::nullopt)
    return product;
  if (const Replacement sum = node.op == Op::kAdd ? add_bias_before_splitting(b, node) : std::nullopt)
    return sum;
  if (node.op == Op::kReshape || is_idle_transpose) return b.reshape(x, node.type.shape);
  if (node.op == Op::kTranspose) return transpose_before_enlarging(b, node);
  if (node.op == Op::kConv) return absorb_padding(b, node);
  return is_elementwise(node.op) ? broadcast_later(b, node) : std::nullopt;
}

}  // namespace

Program simplify_movement(Program program) { return rewrite(std::move(program), simplify_move); }

}  // namespace hr::ir
