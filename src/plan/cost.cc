#include "plan/cost.h"

#include <algorithm>

namespace hr {

using ir::Op;

bool is_product(const ir::Node& node) {
  return node.epilogue() != nullptr || node.op == Op::kBottleneck || node.op == Op::kWeightGradient ||
         node.op == Op::kRecurrent || node.op == Op::kAttention;
}

// In floats, since two sizes that are each in range may have a product that is not.
static double count_flops(const ir::Program& program, const ir::Node& node) {
  const auto input = [&](size_t i) -> const ir::Type& { return program[node.inputs[i]].type; };
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const auto taps = [&](const auto& attrs) { return real(product(attrs.window.taps)); };
  const double size = real(node.type.size());
  const double read = node.inputs.empty() ? 0 : real(input(0).size());
  const double columns = node.type.shape.empty() ? 1 : real(std::max<int64_t>(node.type.shape.back(), 1));
  switch (node.op) {
    case Op::kBlockMatMul:
      return (node.get<ir::BlockMatMul>().is_gated ? 4 : 2) * size * real(input(0).shape.back());
    case Op::kMatMul: return 2 * size * real(input(0).shape.back());
    case Op::kConv: {
      const auto& conv = node.get<ir::Conv>();
      const double filters = conv.placement ? real(conv.packed_columns) : columns;
      const int64_t channels =
          conv.input_channels.count > 0 ? conv.input_channels.count : input(0).shape.back();
      return 2 * size / columns * filters * taps(conv) * real(channels / conv.groups);
    }
    case Op::kAttention: {
      const auto& attrs = node.get<ir::Attention>();
      return 2 * (size + real(product(attrs.q.shape))) * real(attrs.k.shape.back());
    }
    // The lengths are data, so this is the least: each row sees one page.
    case Op::kCachedAttention: return 4 * size * ir::kPageTokens;
    case Op::kBottleneck: {
      const auto& attrs = node.get<ir::Bottleneck>();
      const double channels = real(attrs.depthwise.groups);
      const double pixels = size / columns;
      const double expansion = attrs.expansion ? read : 0;
      const double projection = attrs.projection ? columns : 0;
      return 2 * channels * (expansion + pixels * (taps(attrs.depthwise) + projection));
    }
    case Op::kWeightGradient: return 2 * size / columns * real(input(1).size());
    case Op::kWindowGradient: return 2 * read * taps(node.get<ir::WindowGradient>());
    case Op::kColumnSums: return 5 * read;
    case Op::kUpdate: return 5 * read * real(std::ssize(node.inputs) - ir::UpdateOperand::kMoments + 1);
    case Op::kRecurrent: return 2 * read * columns;
    case Op::kPool: return size * taps(node.get<ir::Pool>());
    case Op::kFused: return size * real(std::ssize(node.get<ir::Formula>().instructions));
    case Op::kResample: return 2 * size * real(input(1).shape[1]);
    case Op::kReduce:
    case Op::kArgMax:
    case Op::kCumulate: return read;
    case Op::kForest: return size / columns * real(node.get<ir::Forest>().steps);
    case Op::kDistances: return 3 * read * columns;
    case Op::kSoftmax: return 5 * size;
    case Op::kLayerNorm: return 8 * size;
    default: return ir::is_elementwise(node.op) ? size : 0;
  }
}

int64_t flops_of(const ir::Program& program, const ir::Node& node) {
  // Hours of work, and low enough that a plan's can be added up.
  constexpr double kMaxFlops = 0x1p50;
  return static_cast<int64_t>(std::min(count_flops(program, node), kMaxFlops));
}

int64_t bytes_moved_by(const ir::Program& program, const ir::Node& node) {
  // These read only as much of their first operand as they write.
  const bool picks =
      node.op == Op::kSlice || node.op == Op::kBlockGather || traits(node.op).kind == ir::OpKind::kGather;
  int64_t bytes = node.type.bytes();
  // The whole cache is an operand, but few of its pages are read.
  if (node.op == Op::kCachedAttention) return 4 * bytes;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    bytes += (picks && i == 0 ? node : program[node.inputs[i]]).type.bytes();
  return bytes;
}

double estimated_microseconds(const ir::Program& program, const ir::Node& node) {
  constexpr double kLaunchMicroseconds = 0.1;
  constexpr double kFlopsPerMicrosecond = 60e3;
  constexpr double kBytesPerMicrosecond = 30e3;
  return kLaunchMicroseconds + static_cast<double>(flops_of(program, node)) / kFlopsPerMicrosecond +
         static_cast<double>(bytes_moved_by(program, node)) / kBytesPerMicrosecond;
}

}  // namespace hr
