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

// The rows that the kernel keeps are floats throughout, or uint8 throughout.
bool keeps_its_type(const Rewriter& b, const ir::Node& conv) {
  const DType dtype = b.dtype(conv.inputs[0]);
  return conv.type.dtype == dtype && (dtype == DType::kFloat32 || dtype == DType::kUInt8);
}

bool is_fusable_pointwise(const Rewriter& b, const ir::Node& node) {
  const auto* conv = node.attrs.get_if<ir::Conv>();
  if (conv == nullptr || conv->packed_columns == 0 || conv->groups != 1 || !keeps_its_type(b, node))
    return false;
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
  if (node.op != Op::kConv || node.type.rank() != 4 || !keeps_its_type(b, node)) return false;
  const ir::Type& x = b.type(node.inputs[0]);
  return x.size() > 0 && is_depthwise(node, x) && is_own(b.program(), node);
}

// The operands of `first`, and then those of `second` that follow its input.
ir::Values joined_operands(const ir::Node& first, const ir::Node& second) {
  ir::Values operands = first.inputs;
  operands.insert(operands.end(), second.inputs.begin() + 1, second.inputs.end());
  return operands;
}

Replacement fuse_expansion(Rewriter& b, const ir::Node& depthwise) {
  const ir::Node& expansion = b.node(depthwise.inputs[0]);
  if (!is_fusable_pointwise(b, expansion) || expansion.epilogue()->residual ||
      !b.used_once(depthwise.inputs[0]))
    return std::nullopt;
  return b.emit(
      Op::kBottleneck, joined_operands(expansion, depthwise),
      ir::Bottleneck{.expansion = expansion.get<ir::Conv>(), .depthwise = depthwise.get<ir::Conv>()});
}

Replacement fuse_projection(Rewriter& b, const ir::Node& projection, const NodeFilter& is_own) {
  if (!b.used_once(projection.inputs[0])) return std::nullopt;
  const ir::Node& before = b.node(projection.inputs[0]);
  ir::Bottleneck attrs;
  if (before.op == Op::kBottleneck) {
    attrs = before.get<ir::Bottleneck>();
  } else if (is_fusable_depthwise(b, before, is_own)) {
    attrs.depthwise = before.get<ir::Conv>();
  } else {
    return std::nullopt;
  }
  if (attrs.projection || attrs.depthwise.epilogue.residual) return std::nullopt;
  attrs.projection = projection.get<ir::Conv>();
  return b.emit(Op::kBottleneck, joined_operands(before, projection), std::move(attrs));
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
