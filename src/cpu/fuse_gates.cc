// Squeeze-and-excite multiplies each channel of an image by a gate, and a pointwise convolution then reads
// the result. If the image is larger than the weights, it is less work to multiply those by the gates
// instead.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/fusions.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

// Whether it has one value from -1 to 1 for each channel of `image`, so that no weight can overflow.
bool is_gate(const ir::Rewriter& b, ir::Value gate, const ir::Type& image) {
  const ir::Type& type = b.type(gate);
  if (type.rank() == 0 || type.size() != image.shape.back() || type.size() != type.shape.back()) return false;
  const ir::Node& node = b.program()[owner_of(b.program(), gate)];
  const ir::Epilogue* epilogue = node.epilogue();
  if (node.op == ir::Op::kSigmoid || (epilogue != nullptr && epilogue->activation == ir::Op::kSigmoid))
    return true;
  const auto is_within_one = [](const ir::Bounds& bounds) {
    return std::max(std::abs(bounds.low), std::abs(bounds.high)) <= 1;
  };
  if (node.op == ir::Op::kClamp) return is_within_one(node.get<ir::Bounds>());
  return epilogue != nullptr && epilogue->activation == ir::Op::kCast && is_within_one(epilogue->bounds);
}

bool is_large_pointwise(const ir::Node& node) {
  const auto* conv = node.attrs.get_if<ir::Conv>();
  if (conv == nullptr || conv->packed_columns == 0 || conv->format != ir::ProductFormat::kFloat32)
    return false;
  const int64_t pixels = node.type.size() / conv->packed_columns;
  return conv->groups == 1 && product(conv->window.taps) == 1 && pixels >= 2 * conv->packed_columns;
}

ir::Replacement fuse_gate(ir::Rewriter& b, const ir::Node& conv) {
  if (!is_large_pointwise(conv) || !b.used_once(conv.inputs[0])) return std::nullopt;
  // Padding would have stayed 0 under a gate that is NaN.
  const ir::Window& window = conv.get<ir::Conv>().window;
  const ir::Node* gated = b.made_by(ir::Op::kMul, conv.inputs[0]);
  if (gated == nullptr || window.before != Shape(window.before.size()) || window.after != window.before)
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    const ir::Value gate = gated->inputs[side];
    const ir::Value image = gated->inputs[1 - side];
    if (b.type(image) != gated->type || !is_gate(b, gate, gated->type)) continue;
    // The weights are multiplied in their panels, so all shapes still share one packing.
    const ir::Value weights = conv.inputs[1];
    const int64_t channels = b.type(gate).size();
    ir::Values inputs = conv.inputs;
    inputs[0] = image;
    inputs[1] =
        b.mul(weights, b.broadcast(b.reshape(gate, {channels, 1}), {channels, b.shape(weights).back()}));
    return b.emit(conv.op, std::move(inputs), conv.attrs);
  }
  return std::nullopt;
}

}  // namespace

ir::Program fuse_gates(ir::Program program) {
  const auto reads_a_product = [&](const ir::Node& node) {
    return node.op == ir::Op::kConv && program[node.inputs[0]].op == ir::Op::kMul;
  };
  if (std::ranges::none_of(program.nodes, reads_a_product)) return program;
  return ir::rewrite(std::move(program), fuse_gate);
}

}  // namespace hr::cpu
