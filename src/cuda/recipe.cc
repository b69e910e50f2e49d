#include "cuda/recipe.h"

#include <algorithm>

#include "base/element.h"
#include "base/fail.h"

namespace hr::cuda {
namespace {

using ir::Op;
using Cook = Recipe (*)(const Request&);

Cook cook_for(Op op) {
  switch (op) {
    case Op::kBroadcast:
    case Op::kTranspose:
    case Op::kSlice: return strided_copy;
    case Op::kPad: return pad;
    case Op::kConcat: return concat;
    case Op::kGather:
    case Op::kGatherElements:
    case Op::kGatherNd: return gather;
    case Op::kScatter: return scatter;
    case Op::kResample: return resample;
    case Op::kReduce:
    case Op::kArgMax: return reduce;
    case Op::kCumulate: return cumulate;
    case Op::kSoftmax:
    case Op::kLayerNorm: return over_rows;
    case Op::kPool: return pool;
    case Op::kMatMul: return matmul;
    case Op::kConv: return convolution;
    case Op::kAttention: return attention;
    case Op::kColumnSums: return column_sums;
    case Op::kWeightGradient: return weight_gradient;
    case Op::kMaxPoolIndices:
    case Op::kWindowGradient: return window_gradient;
    case Op::kNoise: return noise;
    case Op::kUpdate: return update;
    case Op::kIota:
    case Op::kFused: return elementwise;
    default: return is_elementwise(op) ? elementwise : nullptr;
  }
}

bool has_type_for(const ir::Node& node, DType dtype) {
  const ir::OpKind kind = traits(node.op).kind;
  if (kind == ir::OpKind::kCopy || kind == ir::OpKind::kGather) return true;
  if (dtype == DType::kBool) return node.epilogue() == nullptr;
  if (!is_half(dtype)) return !traits(dtype).is_storage_only;
  return node.op == Op::kCast || node.op == Op::kFused ||
         (node.op == Op::kMatMul && node.type.dtype == DType::kFloat32);
}

bool is_packed(const ir::Node& node) {
  return std::visit(
      [](const auto& attrs) {
        if constexpr (requires { attrs.packed_columns; }) return attrs.packed_columns > 0;
        return false;
      },
      node.attrs);
}

// Positions in the padded input must fit in an int too.
bool is_too_wide(const ir::Node& node) {
  const ir::Window w = std::visit(
      [](const auto& attrs) -> ir::Window {
        if constexpr (requires { attrs.window; }) return attrs.window;
        return {};
      },
      node.attrs);
  for (size_t i = 0; i < w.taps.size(); ++i) {
    if (std::max({w.taps[i], w.strides[i], w.dilations[i], w.before[i], w.after[i]}) > 1 << 20 ||
        w.output[i] * w.strides[i] + w.taps[i] * w.dilations[i] > 1 << 30)
      return true;
  }
  return false;
}

// Less than a warp of lines would go through a long list of indices one by one.
bool is_too_serial(const Request& scatter) {
  constexpr int64_t kLongList = 4096, kFewLines = 32;
  const int64_t indices = indices_per_line(scatter);
  return indices > kLongList && scatter.input(2).size() < kFewLines * indices;
}

}  // namespace

std::string_view objection_to(const Request& request) {
  const ir::Node& node = request.node;
  if (node.op == Op::kPack || node.op == Op::kBottleneck || is_packed(node))
    return "it was prepared for the CPU";
  if (cook_for(node.op) == nullptr ||
      (node.op == Op::kCumulate && node.get<ir::Cumulative>().kind == ir::Cumulative::kLogSumExp) ||
      ((node.op == Op::kGatherNd || node.op == Op::kScatter) && request.input(1).shape.back() == 0))
    return "CUDA has no kernel for this operation";
  for (size_t i = 0; i <= node.inputs.size(); ++i) {
    const ir::Type& type = i < node.inputs.size() ? request.input(i) : node.type;
    // A half made from a float64 would be rounded twice.
    if (!has_type_for(node, type.dtype) || (type.dtype == DType::kFloat64 && is_half(node.type.dtype)))
      return "CUDA has no kernel for this element type";
    if (type.size() > kMostElements) return "a tensor has 2^31 elements or more";
    if (type.size() == 0 && node.type.size() > 0 && node.op != Op::kConcat) return "an operand is empty";
  }
  if (node.op == Op::kScatter && is_too_serial(request))
    return "it scatters many single elements, which must keep their order";
  return is_too_wide(node) ? "its window is too wide" : "";
}

Recipe recipe_for(const Request& request) {
  return request.node.type.size() == 0 ? Recipe{"empty"} : cook_for(request.node.op)(request);
}

}  // namespace hr::cuda
