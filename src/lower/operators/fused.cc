// The other fused operators that ONNX Runtime's optimisers write. The passes fuse them again.
#include "base/fail.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"
#include "lower/operators/normalisations.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

Value plus(Builder& b, Value x, Value term) { return term ? b.add(x, term) : x; }

template <Op kOp>
Values lower_gelu(Builder& b, const NodeContext& node) {
  return {b.unary(kOp, plus(b, node.input(0), node.optional(1)))};
}

Values lower_quick_gelu(Builder& b, const NodeContext& node) {
  return {b.mul(node.input(0), b.unary(Op::kSigmoid, b.mul(node.input(0), node.number("alpha", 1.702))))};
}

Values lower_fused_matmul(Builder& b, const NodeContext& node) {
  const auto factor = [&](size_t i, std::string_view swaps, std::string_view moves_batch) {
    Value x = node.input(i);
    const int64_t rank = b.rank(x);
    if (node.flag(moves_batch) && rank > 2) x = b.move_axis(x, 0, rank - 2);
    return node.flag(swaps) && rank > 1 ? b.move_axis(x, rank - 1, rank - 2) : x;
  };
  return {b.mul(b.matmul(factor(0, "transA", "transBatchA"), factor(1, "transB", "transBatchB")),
                node.number("alpha", 1))};
}

Values lower_fused_gemm(Builder& b, const NodeContext& node) {
  return {fused_activation(b, node, node.as(b, "Gemm", node.inputs())[0])};
}

Value layer_norm(Builder& b, const NodeContext& node, Value x, Value scale, Value shift) {
  return plus(b, b.mul(standardise(b, x, wrap_axis(-1, b.rank(x)), node.number("epsilon", 1e-12)), scale),
              shift);
}

// The result, the mean and the inverse deviation of each row, and the sum that was normalised.
Values with_statistics(Builder& b, const NodeContext& node, Value y, Value sum, bool is_centred) {
  if (!node.wants(1) && !node.wants(2)) return {y, {}, {}, sum};
  const int64_t last = b.rank(sum) - 1;
  const Value x = real(b, sum), own_mean = b.reduce(ir::Reduction::kMean, x, {last});
  const Value mean = is_centred ? own_mean : b.filled(DType::kFloat32, b.shape(own_mean), 0);
  return {y, mean, inverse_rms(b, b.sub(x, mean), last, node.number("epsilon", 1e-12)), sum};
}

Values lower_skip_layer_norm(Builder& b, const NodeContext& node) {
  const Value sum = b.add(plus(b, node.input(0), node.optional(4)), node.input(1));
  return with_statistics(b, node, layer_norm(b, node, sum, node.input(2), node.optional(3)), sum, true);
}

Values lower_skip_rms_norm(Builder& b, const NodeContext& node) {
  const Value sum = b.add(plus(b, node.input(0), node.optional(3)), node.input(1));
  const Value plain = normalise_rms(b, sum, wrap_axis(-1, b.rank(sum)), node.number("epsilon", 1e-12));
  return with_statistics(b, node, b.mul(plain, node.input(2)), sum, false);
}

// The quantised form has the scales of inputs 2 to 6 from input 8 on, and then their zero points.
template <bool kQuantised>
Values lower_embedding(Builder& b, const NodeContext& node) {
  const Value ids = node.input(0, {-1, -1});
  const auto restored = [&](size_t i, Value x) {
    return kQuantised ? dequantise(b, x, node.input(i + 6), node.input(i + 11)) : x;
  };
  const auto look_up = [&](size_t table, Value indices) {
    return restored(table, b.gather(node.input(table, {-1, -1}), indices, 0));
  };
  Value sum =
      b.add(look_up(2, ids),
            look_up(3, !kQuantised && node.has(8) ? node.input(8) : b.iota(DType::kInt64, b.shape(ids)[1])));
  if (node.has(1)) sum = b.add(sum, look_up(4, node.input(1)));
  const Value mask = node.has(7) ? node.input(7, b.shape(ids)) : b.filled(DType::kInt32, b.shape(ids), 0);
  const Value lengths = b.pick(
      b.reduce(ir::Reduction::kSum, b.cast(b.equal(mask, b.scalar_like(mask, 1)), DType::kFloat32), {1}), 1,
      0);
  return {layer_norm(b, node, sum, restored(5, node.input(5)), restored(6, node.input(6))),
          b.cast(lengths, DType::kInt32), sum};
}

}  // namespace

std::span<const Lowering> fused_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "BiasGelu", .since = 1, .code = lower_gelu<Op::kGelu>, .inputs = {2, 2}, .domain = kMicrosoft},
      {.op = "EmbedLayerNormalization",
       .since = 1,
       .code = lower_embedding<false>,
       .inputs = {7, 9},
       .attributes = "epsilon:float mask_index_type:int",
       .outputs = 3,
       .domain = kMicrosoft},
      {.op = "FastGelu",
       .since = 1,
       .code = lower_gelu<Op::kGeluTanh>,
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
      {.op = "Gelu", .since = 1, .code = lower_gelu<Op::kGelu>, .domain = kMicrosoft},
      {.op = "QEmbedLayerNormalization",
       .since = 1,
       .code = lower_embedding<true>,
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
