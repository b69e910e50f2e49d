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
  if (pad != nullptr && b.number(pad->inputs[1]) == zero && attrs.window.absorb(pad->get<ir::Margins>()))
    fused.inputs[0] = pad->inputs[0];
  return fused;
}

ir::Replacement absorb(Rewriter& b, const ir::Node& node, const NodeFilter& is_own) {
  Value sums = node.inputs[0], bias;
  if (const ir::Node* add = b.made_by(Op::kAdd, sums); add != nullptr && b.used_once(sums) &&
                                                       b.type(add->inputs[0]) == add->type &&
                                                       b.rank(add->inputs[1]) <= 1)
    sums = add->inputs[0], bias = b.broadcast(add->inputs[1], {add->type.shape.back()});
  std::optional<ir::Node> product =
      is_integer_product(b.program(), b.node(sums)) ? b.node(sums) : depthwise_of_bytes(b, b.node(sums));
  if (!product || !b.used_once(sums) || !is_own(b.program(), *product)) return std::nullopt;
  ir::Epilogue& epilogue = *product->epilogue();
  if (bias && epilogue.bias) product->inputs[2] = b.add(product->inputs[2], bias);
  if (bias && !std::exchange(epilogue.bias, true)) product->inputs.push_back(bias);
  epilogue.rescale = {.to = node.type.dtype, .exact = node.get<ir::Requantising>()};
  product->inputs.insert(product->inputs.end(), {node.inputs[1], node.inputs[2]});
  b.set_origin(product->origin);
  return b.emit(product->op, product->inputs, product->attrs);
}

}  // namespace

ir::Program fuse_requantising(ir::Program program, const NodeFilter& is_own) {
  if (std::ranges::count(program.nodes, Op::kRequantise, &ir::Node::op) == 0) return program;
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) {
    const bool gives_bytes = node.op == Op::kRequantise && size_of(node.type.dtype) == 1;
    return gives_bytes ? absorb(b, node, is_own) : std::nullopt;
  });
}

}  // namespace hr::cpu
