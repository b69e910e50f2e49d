#include "cuda/codegen/node_work.h"

#include <algorithm>

#include "base/dtype_traits.h"
#include "cuda/codegen/generators.h"

namespace hr::cuda {
namespace {

using ir::Op;
using Generator = NodeWork (*)(const Request&);

// Null if there is none.
Generator generator_for(Op op) {
  switch (op) {
    case Op::kBroadcast:
    case Op::kTranspose:
    case Op::kSlice: return strided_copy;
    case Op::kPad: return pad;
    case Op::kConcat: return concat;
    case Op::kGather:
    case Op::kGatherNd: return gather;
    case Op::kGatherElements: return gather_elements;
    case Op::kLookup: return look_up;
    case Op::kScatter: return scatter;
    case Op::kResample: return resample;
    case Op::kReduce: return reduce;
    case Op::kArgMax: return arg_max;
    case Op::kCumulate: return cumulate;
    case Op::kSoftmax:
    case Op::kLayerNorm: return softmax_or_layer_norm;
    case Op::kPool: return pool;
    case Op::kMatMul: return matmul;
    case Op::kConv: return convolution;
    case Op::kAttention: return attention;
    case Op::kColumnSums: return column_sums;
    case Op::kWeightGradient: return weight_gradient;
    case Op::kMaxPoolIndices: return max_pool_indices;
    case Op::kWindowGradient: return window_gradient;
    case Op::kNoise: return noise;
    case Op::kUpdate: return update;
    case Op::kIota:
    case Op::kFused: return elementwise;
    default: return is_elementwise(op) ? elementwise : nullptr;
  }
}

bool has_kernel(const Request& request) {
  const ir::Node& node = request.node;
  if (node.op == Op::kCumulate) return node.get<ir::Cumulative>().kind != ir::Cumulative::kLogSumExp;
  if (node.op == Op::kLookup) return node.inputs.size() == 2;
  if (node.op == Op::kGatherNd || node.op == Op::kScatter) return request.input(1).shape.back() > 0;
  return generator_for(node.op) != nullptr;
}

// `dtype` is that of an operand or of the result.
bool supports_type(const ir::Node& node, DType dtype) {
  if (is_string(dtype)) return false;
  // A half made from a float64 would be rounded twice.
  if (dtype == DType::kFloat64 && is_half(node.type.dtype)) return false;
  const ir::OpKind kind = traits(node.op).kind;
  if (kind == ir::OpKind::kCopy || kind == ir::OpKind::kGather) return true;
  if (dtype == DType::kBool) return node.epilogue() == nullptr;
  if (!is_half(dtype)) return !traits(dtype).is_storage_only;
  if (node.op == Op::kMatMul) return node.type.dtype == DType::kFloat32;
  return node.op == Op::kCast || node.op == Op::kFused;
}

std::string_view why_unsupported_tensor(const ir::Node& node, const ir::Type& type) {
  if (!supports_type(node, type.dtype)) return "CUDA has no kernel for this element type";
  if (type.size() > kMaxKernelElements) return "a tensor has 2^31 elements or more";
  if (type.size() == 0 && node.type.size() > 0 && node.op != Op::kConcat) return "an operand is empty";
  return "";
}

bool is_prepared_for_cpu(const ir::Node& node) {
  const auto has_packed_weights = [](const auto& attrs) {
    if constexpr (requires { attrs.packed_columns; }) return attrs.packed_columns > 0;
    return false;
  };
  return node.op == Op::kPack || node.op == Op::kBottleneck || node.attrs.visit(has_packed_weights);
}

// Positions in the padded input must fit in an int too.
bool is_window_too_wide(const ir::Node& node) {
  constexpr int64_t kLargestParameter = 1 << 20;
  constexpr int64_t kLargestPosition = 1 << 30;
  const auto window_in = [](const auto& attrs) -> ir::Window {
    if constexpr (requires { attrs.window.taps; }) return attrs.window;
    return {};
  };
  const ir::Window w = node.attrs.visit(window_in);
  for (size_t i = 0; i < w.taps.size(); ++i) {
    if (std::max({w.taps[i], w.strides[i], w.dilations[i], w.before[i], w.after[i]}) > kLargestParameter)
      return true;
    if (w.output[i] * w.strides[i] + w.taps[i] * w.dilations[i] > kLargestPosition) return true;
  }
  return false;
}

// Less than a warp of threads would go through a long list of indices one by one.
bool is_too_serial(const Request& scatter) {
  constexpr int64_t kLongList = 4096;
  constexpr int64_t kWarpThreads = 32;
  const int64_t indices = indices_per_thread(scatter);
  return indices > kLongList && scatter.input(2).size() < kWarpThreads * indices;
}

}  // namespace

std::string_view why_unsupported(const Request& request) {
  const ir::Node& node = request.node;
  if (is_prepared_for_cpu(node)) return "it was prepared for the CPU";
  if (!has_kernel(request)) return "CUDA has no kernel for this operation";
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (const std::string_view reason = why_unsupported_tensor(node, request.input(i)); !reason.empty())
      return reason;
  }
  if (const std::string_view reason = why_unsupported_tensor(node, node.type); !reason.empty()) return reason;
  if (node.op == Op::kScatter && is_too_serial(request))
    return "it scatters many single elements, which must keep their order";
  if (is_window_too_wide(node)) return "its window is too wide";
  return "";
}

NodeWork work_for(const Request& request) {
  if (request.node.type.size() == 0) return {"empty"};
  return generator_for(request.node.op)(request);
}

}  // namespace hr::cuda
