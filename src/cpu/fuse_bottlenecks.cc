#include <algorithm>

#include "cpu/fusions.h"
#include "cpu/prepare.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Replacement;
using ir::Rewriter;
using ir::Value;

// Each row of an image is a product of its own, so it must be long enough, and the weights must stay in L2.
constexpr int64_t kFewestPixels = 4 * kTileRows, kMostWeightBytes = 128 << 10;

bool is_quick_pointwise(const Rewriter& b, const ir::Node& node) {
  const auto* conv = std::get_if<ir::Conv>(&node.attrs);
  if (conv == nullptr || conv->packed_columns == 0 || conv->words != ir::Words::kFloats || conv->groups != 1)
    return false;
  const ir::Window& window = conv->window;
  const Shape& x = b.shape(node.inputs[0]);
  return window.taps == Shape{1, 1} && window.strides == Shape{1, 1} && window.before == Shape{0, 0} &&
         window.output == Shape{x[1], x[2]} && x[2] >= kFewestPixels &&
         b.type(node.inputs[1]).bytes() <= kMostWeightBytes;
}

// Appends the weights, a bias and any residual.
ir::Epilogue take_operands(Rewriter& b, const ir::Node& conv, ir::Values& operands) {
  const ir::Epilogue& epilogue = *conv.epilogue();
  operands.push_back(conv.inputs[1]);
  operands.push_back(epilogue.bias ? conv.inputs[2] : b.filled(DType::kFloat32, {conv.type.shape.back()}, 0));
  if (epilogue.residual) operands.push_back(conv.inputs.back());
  return epilogue;
}

bool is_flat_depthwise(const Rewriter& b, const ir::Node& node) {
  return node.op == Op::kConv && node.type.dtype == DType::kFloat32 && node.type.rank() == 4 &&
         b.type(node.inputs[0]).size() > 0 && is_depthwise(node, b.type(node.inputs[0]));
}

Replacement with_expansion(Rewriter& b, const ir::Node& depthwise) {
  const ir::Node& before = b.node(depthwise.inputs[0]);
  if (!is_quick_pointwise(b, before) || before.epilogue()->residual || !b.used_once(depthwise.inputs[0]))
    return std::nullopt;
  ir::Values operands = {before.inputs[0]};
  const ir::Bottleneck attrs = {take_operands(b, before, operands), depthwise.get<ir::Conv>().window,
                                take_operands(b, depthwise, operands)};
  return b.emit(Op::kBottleneck, std::move(operands), attrs);
}

Replacement with_projection(Rewriter& b, const ir::Node& projection, const NodeFilter& is_own) {
  const ir::Node& before = b.node(projection.inputs[0]);
  if (!b.used_once(projection.inputs[0])) return std::nullopt;
  ir::Values operands = {before.inputs.empty() ? Value() : before.inputs[0]};
  ir::Bottleneck attrs;
  if (before.op == Op::kBottleneck) {
    operands = before.inputs, attrs = before.get<ir::Bottleneck>();
  } else if (is_flat_depthwise(b, before) && is_own(b.program(), before)) {
    attrs = {std::nullopt, before.get<ir::Conv>().window, take_operands(b, before, operands)};
  } else {
    return std::nullopt;
  }
  if (attrs.projection || attrs.epilogue.residual) return std::nullopt;
  attrs.projection = take_operands(b, projection, operands);
  return b.emit(Op::kBottleneck, std::move(operands), std::move(attrs));
}

}  // namespace

ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own) {
  const auto is_grouped = [](const ir::Node& node) {
    return node.op == Op::kConv && node.get<ir::Conv>().groups > 1;
  };
  if (std::ranges::none_of(program.nodes, is_grouped)) return program;
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> Replacement {
    if (node.type.size() == 0) return std::nullopt;
    if (is_flat_depthwise(b, node) && is_own(b.program(), node)) return with_expansion(b, node);
    return is_quick_pointwise(b, node) ? with_projection(b, node, is_own) : std::nullopt;
  });
}

}  // namespace hr::cpu
