// The fused operators, other than attention, that ONNX Runtime's optimisers write. They are taken apart
// here, and the passes fuse them again.
#include <span>
#include <string_view>

#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"
#include "lower/operators/normalisations.h"

namespace hr::lower {
namespace {

Value add_optional(Builder& b, Value x, Value term) { return term ? b.add(x, term) : x; }

template <Op kOp>
Values lower_bias_gelu(Builder& b, const NodeContext& node) {
  return {b.unary(kOp, add_optional(b, node.input(0), node.optional(1)))};
}

Values lower_quick_gelu(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  return {b.mul(x, b.unary(Op::kSigmoid, b.mul(x, node.number("alpha", 1.702))))};
}

Values lower_fused_matmul(Builder& b, const NodeContext& node) {
  const auto factor = [&](size_t input, std::string_view transposes, std::string_view transposes_batch) {
    Value x = node.input(input);
    if (node.flag(transposes_batch) && b.rank(x) > 2) x = b.move_axis(x, 0, b.rank(x) - 2);
    return node.flag(transposes) ? transpose_matrices(b, x) : x;
  };
  const Value left = factor(0, "transA", "transBatchA");
  const Value right = factor(1, "transB", "transBatchB");
  return {b.mul(b.matmul(left, right), node.number("alpha", 1))};
}

Values lower_fused_gemm(Builder& b, const NodeContext& node) {
  return {fused_activation(b, node, node.as(b, "Gemm", node.inputs())[0])};
}

double fused_epsilon(const NodeContext& node) { return node.number("epsilon", 1e-12); }

Value layer_norm(Builder& b, const NodeContext& node, Value x, Value scale, Value shift) {
  const Value standardised = standardise(b, x, wrap_axis(-1, b.rank(x)), fused_epsilon(node));
  return add_optional(b, b.mul(standardised, scale), shift);
}

// The outputs of a skip normalisation: its result, the mean and the inverse deviation of each row, and the
// sum that was normalised.
Values with_statistics(Builder& b, const NodeContext& node, Value y, Value sum, bool is_centred) {
  if (!node.wants(1) && !node.wants(2)) return {y, {}, {}, sum};
  const int64_t last = b.rank(sum) - 1;
  const Value x = b.cast(sum, DType::kFloat32);
  Value mean = b.reduce(ir::Reduction::kMean, x, {last});
  if (!is_centred) mean = b.filled(DType::kFloat32, b.shape(mean), 0);
  return {y, mean, inverse_rms(b, b.sub(x, mean), last, fused_epsilon(node)), sum};
}

Values lower_skip_layer_norm(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kSkip, kScale, kShift, kBias };
  const Value sum = b.add(add_optional(b, node.input(kData), node.optional(kBias)), node.input(kSkip));
  const Value y = layer_norm(b, node, sum, node.input(kScale), node.optional(kShift));
  return with_statistics(b, node, y, sum, /*is_centred=*/true);
}

Values lower_skip_rms_norm(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kSkip, kScale, kBias };
  const Value sum = b.add(add_optional(b, node.input(kData), node.optional(kBias)), node.input(kSkip));
  const Value normalised = normalise_rms(b, sum, wrap_axis(-1, b.rank(sum)), fused_epsilon(node));
  return with_statistics(b, node, b.mul(normalised, node.input(kScale)), sum, /*is_centred=*/false);
}

// The number of ones in each row of an attention mask.
Value count_unmasked(Builder& b, Value mask) {
  const Value ones = b.cast(b.equal(mask, b.scalar_like(mask, 1)), DType::kFloat32);
  return b.cast(b.pick(b.reduce(ir::Reduction::kSum, ones, {1}), 1, 0), DType::kInt32);
}

Values lower_embed_layer_norm(Builder& b, const NodeContext& node) {
  enum Input : uint8_t {
    kIds,
    kSegmentIds,
    kWordTable,
    kPositionTable,
    kSegmentTable,
    kScale,
    kShift,
    kMask,
    kPositionIds
  };
  // In place of kPositionIds, the quantised form has the scales of the five inputs from kWordTable on, and
  // then their zero points.
  const bool is_quantised = node.def().op == "QEmbedLayerNormalization";
  const auto as_float = [&](Input source, Value x) {
    if (!is_quantised) return x;
    constexpr size_t kQuantisedInputs = 5;
    const size_t scale = kPositionIds + (source - kWordTable);
    const size_t zero_point = scale + kQuantisedInputs;
    return b.dequantise(x, node.input(scale), node.input(zero_point));
  };
  const auto look_up = [&](Input table, Value indices) {
    return as_float(table, b.gather(node.input(table, {-1, -1}), indices, 0));
  };

  const Value ids = node.input(kIds, {-1, -1});
  const bool has_positions = !is_quantised && node.has(kPositionIds);
  const Value positions = has_positions ? node.input(kPositionIds) : b.iota(DType::kInt64, b.shape(ids)[1]);
  Value sum = b.add(look_up(kWordTable, ids), look_up(kPositionTable, positions));
  if (node.has(kSegmentIds)) sum = b.add(sum, look_up(kSegmentTable, node.input(kSegmentIds)));
  const Value y =
      layer_norm(b, node, sum, as_float(kScale, node.input(kScale)), as_float(kShift, node.input(kShift)));
  const Value mask =
      node.has(kMask) ? node.input(kMask, b.shape(ids)) : b.filled(DType::kInt32, b.shape(ids), 0);
  return {y, count_unmasked(b, mask), sum};
}

}  // namespace

std::span<const Lowering> fused_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "BiasGelu",
       .since = 1,
       .code = lower_bias_gelu<Op::kGelu>,
       .inputs = {2, 2},
       .domain = kMicrosoft},
      {.op = "EmbedLayerNormalization",
       .since = 1,
       .code = lower_embed_layer_norm,
       .inputs = {7, 9},
       .attributes = "epsilon:float mask_index_type:int",
       .outputs = 3,
       .domain = kMicrosoft},
      {.op = "FastGelu",
       .since = 1,
       .code = lower_bias_gelu<Op::kGeluTanh>,
       .inputs = {1, 2},
       .domain = kMicrosoft},
      {.op = "FusedGemm",
       .since = 1,
       .code = lower_fused_gemm,
       .inputs = {2, 3},
       .attributes = "activation:string activation_alpha:float activation_beta:float activation_gamma:float "
                     "alpha:float beta:float transA:int transB:int",
       .domain = kMicrosoft},
      {.op = "FusedMatMul",
       .since = 1,
       .code = lower_fused_matmul,
       .inputs = {2, 2},
       .attributes = "alpha:float transA:int transB:int transBatchA:int transBatchB:int",
       .domain = kMicrosoft},
      {.op = "Gelu", .since = 1, .code = lower_bias_gelu<Op::kGelu>, .domain = kMicrosoft},
      {.op = "QEmbedLayerNormalization",
       .since = 1,
       .code = lower_embed_layer_norm,
       .inputs = {18, 18},
       .attributes = "epsilon:float",
       .outputs = 2,
       .domain = kMicrosoft},
      {.op = "QuickGelu",
       .since = 1,
       .code = lower_quick_gelu,
       .attributes = "alpha:float",
       .domain = kMicrosoft},
      {.op = "SkipLayerNormalization",
       .since = 1,
       .code = lower_skip_layer_norm,
       .inputs = {3, 5},
       .attributes = "epsilon:float",
       .outputs = 4,
       .domain = kMicrosoft},
      {.op = "SkipSimplifiedLayerNormalization",
       .since = 1,
       .code = lower_skip_rms_norm,
       .inputs = {3, 4},
       .attributes = "epsilon:float",
       .outputs = 4,
       .domain = kMicrosoft},
  };
  return kTable;
}

}  // namespace hr::lower
