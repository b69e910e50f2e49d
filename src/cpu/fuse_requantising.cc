#include <algorithm>

#include "cpu/fusions.h"
#include "cpu/prepare.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Rewriter;
using ir::Value;

// The float depthwise convolution behind `sums`, changed to read the bytes that its input is made from.
std::optional<ir::Node> depthwise_of_bytes(const Rewriter& b, const ir::Node& sums) {
  const ir::Node* conv = sums.op == Op::kCast ? b.made_by(Op::kConv, sums.inputs[0]) : nullptr;
  // The tables of pixels count in floats.
  if (conv == nullptr || !b.used_once(sums.inputs[0]) || !is_depthwise(*conv, b.type(conv->inputs[0])) ||
      conv->inputs.size() > 2 || !conv->epilogue()->is_linear() || conv->type.shape.back() % 4 != 0)
    return std::nullopt;
  const ir::Node* sub = b.made_by(Op::kSub, conv->inputs[0]);
  const double zero = sub != nullptr ? b.number(sub->inputs[1]).value_or(-1) : 0;
  const ir::Node* cast = b.made_by(Op::kCast, sub != nullptr ? sub->inputs[0] : conv->inputs[0]);
  if (cast == nullptr || b.type(cast->inputs[0]) != ir::Type{DType::kUInt8, b.shape(conv->inputs[0])} ||
      zero != std::clamp(std::floor(zero), 0.0, 255.0))
    return std::nullopt;
  ir::Node fused = *conv;
  auto& attrs = std::get<ir::Conv>(fused.attrs);
  attrs.zero_code = static_cast<uint8_t>(zero);
  fused.inputs[0] = cast->inputs[0];
  const ir::Node* pad = b.made_by(Op::kPad, fused.inputs[0]);
  if (pad != nullptr && b.number(pad->inputs[1]) == zero && b.type(pad->inputs[0]).size() > 0 &&
      attrs.window.absorb(pad->get<ir::Pads>()))
    fused.inputs[0] = pad->inputs[0];
  return fused;
}

void add_bias(Rewriter& b, ir::Node& product, Value bias) {
  if (std::exchange(product.epilogue()->bias, true)) {
    product.inputs[2] = b.add(product.inputs[2], bias);
  } else {
    product.inputs.push_back(bias);
  }
}

// With weights of int8, the bytes are multiplied as they are, and a bias takes out their zero point.
void multiply_in_quads(Rewriter& b, ir::Node& conv) {
  const Value w = conv.inputs[1];
  const ir::Node* cast = b.made_by(Op::kCast, b.node(w).op == Op::kTranspose ? b.node(w).inputs[0] : w);
  if (cast == nullptr || b.dtype(cast->inputs[0]) != DType::kInt8 || b.rank(w) != 4 ||
      b.type(w).size() > conv.type.shape[3] << 8)
    return;
  auto& attrs = std::get<ir::Conv>(conv.attrs);
  attrs.words = ir::Words::kByteQuads;
  conv.inputs[1] = as_words(b, b.cast(w, DType::kInt8), 0, 1);
  const Value sums =
      b.cast(b.reshape(b.reduce(ir::Reduction::kSum, w, {0, 1, 2}), {attrs.groups}), DType::kInt32);
  if (attrs.zero_code != 0) add_bias(b, conv, b.mul(sums, -attrs.zero_code.value_or(0)));
}

bool has_small_factors(const Rewriter& b, const ir::Node& node) {
  if (!b.is_constant(node.inputs[1]) || !b.is_constant(node.inputs[2])) return false;
  const Tensor multipliers = b.contents(node.inputs[1]).clone(), shifts = b.contents(node.inputs[2]).clone();
  return are_small_factors(multipliers.values<int32_t>().data(), shifts.values<int32_t>().data(),
                           shifts.size());
}

ir::Replacement absorb(Rewriter& b, const ir::Node& node, const Preparation& how) {
  Value sums = node.inputs[0], bias;
  if (const ir::Node* add = b.made_by(Op::kAdd, sums); add != nullptr && b.used_once(sums) &&
                                                       b.type(add->inputs[0]) == add->type &&
                                                       b.rank(add->inputs[1]) <= 1)
    sums = add->inputs[0], bias = b.broadcast(add->inputs[1], {add->type.shape.back()});
  std::optional<ir::Node> product =
      is_integer_product(b.program(), b.node(sums)) ? b.node(sums) : depthwise_of_bytes(b, b.node(sums));
  if (!product || !b.used_once(sums) || !how.is_own(b.program(), *product) || !has_small_factors(b, node))
    return std::nullopt;
  if (bias) add_bias(b, *product, bias);
  if (b.node(sums).op == Op::kCast && how.simd.has_depthwise_quads) multiply_in_quads(b, *product);
  product->epilogue()->rescale = {.to = node.type.dtype, .exact = node.get<ir::Requantising>()};
  product->inputs.insert(product->inputs.end(), {node.inputs[1], node.inputs[2]});
  b.set_origin(product->origin);
  return b.emit(product->op, product->inputs, product->attrs);
}

}  // namespace

ir::Program fuse_requantising(ir::Program program, const Preparation& how) {
  if (std::ranges::count(program.nodes, Op::kRequantise, &ir::Node::op) == 0) return program;
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) {
    const bool gives_bytes = node.op == Op::kRequantise && size_of(node.type.dtype) == 1;
    return gives_bytes ? absorb(b, node, how) : std::nullopt;
  });
}

}  // namespace hr::cpu
