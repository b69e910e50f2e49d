#include "plan/cost.h"

namespace hr {

using ir::Op;

bool is_product(const ir::Node& node) {
  return node.epilogue() != nullptr || node.op == Op::kBottleneck || node.op == Op::kWeightGradient ||
         node.op == Op::kRecurrent || node.op == Op::kAttention;
}

int64_t flops_of(const ir::Program& program, const ir::Node& node) {
  const int64_t size = node.type.size();
  const auto input = [&](size_t i) -> const ir::Type& { return program[node.inputs[i]].type; };
  const auto parts = [&](ir::Words words) {
    return words == ir::Words::kFloats || input(0).dtype != DType::kInt32 ? 1
           : words == ir::Words::kByteQuads                               ? 4
                                                                          : 2;
  };
  switch (node.op) {
    case Op::kMatMul: return 2 * size * input(0).shape.back() * parts(node.get<ir::MatMul>().words);
    case Op::kConv:
      return 2 * size * product(node.get<ir::Conv>().window.taps) *
             (input(0).shape.back() / node.get<ir::Conv>().groups) * parts(node.get<ir::Conv>().words);
    case Op::kAttention:
      return 2 * (size + product(node.get<ir::Attention>().q.shape)) *
             node.get<ir::Attention>().k.shape.back();
    case Op::kBottleneck: {
      const auto& attrs = node.get<ir::Bottleneck>();
      const int64_t channels = input(attrs.expansion ? 4 : 2).size(), columns = node.type.shape.back();
      return 2 * channels *
             ((attrs.expansion ? input(0).size() : 0) +
              size / columns * (product(attrs.window.taps) + (attrs.projection ? columns : 0)));
    }
    case Op::kWeightGradient: return 2 * size / node.type.shape.back() * input(1).size();
    case Op::kSpread: return 2 * input(0).size() * product(node.get<ir::Spread>().window.taps);
    case Op::kColumnSums: return 5 * input(0).size();
    case Op::kUpdate:
      return 5 * input(0).size() * (std::ssize(node.inputs) - ir::UpdateOperand::kMoments + 1);
    case Op::kRecurrent: return 2 * input(0).size() * node.type.shape.back();
    case Op::kPool: return size * product(node.get<ir::Pool>().window.taps);
    case Op::kFused: return size * std::ssize(node.get<ir::Formula>().instructions);
    case Op::kResample: return 2 * size * input(1).shape[1];
    case Op::kReduce:
    case Op::kArgMax:
    case Op::kCumulate: return input(0).size();
    case Op::kSoftmax: return 5 * size;
    case Op::kLayerNorm: return 8 * size;
    default: return ir::is_elementwise(node.op) ? size : 0;
  }
}

int64_t bytes_moved_by(const ir::Program& program, const ir::Node& node) {
  const bool picks = node.op == Op::kSlice || (node.op >= Op::kGather && node.op <= Op::kGatherNd);
  int64_t bytes = node.type.bytes();
  for (size_t i = 0; i < node.inputs.size(); ++i)
    bytes += (picks && i == 0 ? node : program[node.inputs[i]]).type.bytes();
  return bytes;
}

double estimated_microseconds(const ir::Program& program, const ir::Node& node) {
  constexpr double kLaunch = 0.1, kFlopsInOne = 60e3, kBytesInOne = 30e3;
  return kLaunch + static_cast<double>(flops_of(program, node)) / kFlopsInOne +
         static_cast<double>(bytes_moved_by(program, node)) / kBytesInOne;
}

}  // namespace hr
