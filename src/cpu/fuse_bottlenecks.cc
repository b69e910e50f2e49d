// Joins a depthwise convolution with the packed pointwise ones before and after it, into a kBottleneck.
#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/fusions.h"
#include "cpu/prepare.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Replacement;
using ir::Rewriter;

bool is_fusable_pointwise(const Rewriter& b, const ir::Node& node) {
  const auto* conv = node.attrs.get_if<ir::Conv>();
  if (conv == nullptr || conv->packed_columns == 0) return false;
  if (conv->format != ir::ProductFormat::kFloat32 || conv->groups != 1) return false;
  const ir::Window& window = conv->window;
  const Shape& x = b.shape(node.inputs[0]);
  const bool is_pointwise = window.taps == Shape{1, 1} && window.strides == Shape{1, 1} &&
                            window.before == Shape{0, 0} && window.output == Shape{x[1], x[2]};
  // Each row of an image is a product of its own, so it must be long enough, and the weights must stay in L2.
  constexpr int64_t kMinRowPixels = 4 * kTileRows;
  constexpr int64_t kMaxWeightBytes = 128 << 10;
  return is_pointwise && x[2] >= kMinRowPixels && b.type(node.inputs[1]).bytes() <= kMaxWeightBytes;
}

bool is_fusable_depthwise(const Rewriter& b, const ir::Node& node, const NodeFilter& is_own) {
  if (node.op != Op::kConv || node.type.dtype != DType::kFloat32 || node.type.rank() != 4) return false;
  const ir::Type& x = b.type(node.inputs[0]);
  return x.size() > 0 && is_depthwise(node, x) && is_own(b.program(), node);
}

// Appends the convolution's weights, a bias and any residual.
void append_operands(Rewriter& b, const ir::Node& conv, ir::Values& operands) {
  const ir::Epilogue& epilogue = *conv.epilogue();
  operands.push_back(conv.inputs[1]);
  operands.push_back(epilogue.bias ? conv.inputs[2] : b.filled(DType::kFloat32, {conv.type.shape.back()}, 0));
  if (epilogue.residual) operands.push_back(conv.inputs.back());
}

ir::Bottleneck bottleneck_of(const ir::Node& depthwise) {
  return {.window = depthwise.get<ir::Conv>().window, .epilogue = *depthwise.epilogue()};
}

Replacement fuse_expansion(Rewriter& b, const ir::Node& depthwise) {
  const ir::Node& expansion = b.node(depthwise.inputs[0]);
  if (!is_fusable_pointwise(b, expansion) || expansion.epilogue()->residual ||
      !b.used_once(depthwise.inputs[0]))
    return std::nullopt;
  ir::Bottleneck attrs = bottleneck_of(depthwise);
  attrs.expansion = *expansion.epilogue();
  ir::Values operands = {expansion.inputs[0]};
  append_operands(b, expansion, operands);
  append_operands(b, depthwise, operands);
  return b.emit(Op::kBottleneck, std::move(operands), std::move(attrs));
}

Replacement fuse_projection(Rewriter& b, const ir::Node& projection, const NodeFilter& is_own) {
  if (!b.used_once(projection.inputs[0])) return std::nullopt;
  const ir::Node& before = b.node(projection.inputs[0]);
  ir::Bottleneck attrs;
  ir::Values operands;
  if (before.op == Op::kBottleneck) {
    attrs = before.get<ir::Bottleneck>();
    operands = before.inputs;
  } else if (is_fusable_depthwise(b, before, is_own)) {
    attrs = bottleneck_of(before);
    operands = {before.inputs[0]};
    append_operands(b, before, operands);
  } else {
    return std::nullopt;
  }
  if (attrs.projection || attrs.epilogue.residual) return std::nullopt;
  attrs.projection = *projection.epilogue();
  append_operands(b, projection, operands);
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
    if (is_fusable_depthwise(b, node, is_own)) return fuse_expansion(b, node);
    if (is_fusable_pointwise(b, node)) return fuse_projection(b, node, is_own);
    return std::nullopt;
  });
}

}  // namespace hr::cpu
