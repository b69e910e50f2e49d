// The other fused operators that ONNX Runtime's optimisers write. The passes fuse them again.
#include "base/fail.h"
#include "lower/parts.h"
#include "lower/quantised.h"

namespace hr::lower {
namespace {

Value plus(Builder& b, Value x, Value term) { return term ? b.add(x, term) : x; }

template <Op kOp>
Values lower_gelu(Builder& b, const Call& call) {
  return {b.unary(kOp, plus(b, call.input(0), call.optional(1)))};
}

Values lower_quick_gelu(Builder& b, const Call& call) {
  return {b.mul(call.input(0), b.unary(Op::kSigmoid, b.mul(call.input(0), call.number("alpha", 1.702))))};
}

Values lower_fused_matmul(Builder& b, const Call& call) {
  const auto factor = [&](size_t i, std::string_view swaps, std::string_view moves_batch) {
    Value x = call.input(i);
    const int64_t rank = b.rank(x);
    if (call.flag(moves_batch) && rank > 2) x = b.move_axis(x, 0, rank - 2);
    return call.flag(swaps) && rank > 1 ? b.move_axis(x, rank - 1, rank - 2) : x;
  };
  return {b.mul(b.matmul(factor(0, "transA", "transBatchA"), factor(1, "transB", "transBatchB")),
                call.number("alpha", 1))};
}

Values lower_fused_gemm(Builder& b, const Call& call) {
  return {fused_activation(b, call, call.as(b, "Gemm", call.inputs())[0])};
}

Value layer_norm(Builder& b, const Call& call, Value x, Value scale, Value shift) {
  return plus(b, b.mul(standardise(b, x, wrap_axis(-1, b.rank(x)), call.number("epsilon", 1e-12)), scale),
              shift);
}

// The result, the mean and the inverse deviation of each row, and the sum that was normalised.
Values with_statistics(Builder& b, const Call& call, Value y, Value sum, bool is_centred) {
  if (!call.wants(1) && !call.wants(2)) return {y, {}, {}, sum};
  const int64_t last = b.rank(sum) - 1;
  const Value x = real(b, sum), own_mean = b.reduce(ir::Reduction::kMean, x, {last});
  const Value mean = is_centred ? own_mean : b.filled(DType::kFloat32, b.shape(own_mean), 0);
  return {y, mean, inverse_rms(b, b.sub(x, mean), last, call.number("epsilon", 1e-12)), sum};
}

Values lower_skip_layer_norm(Builder& b, const Call& call) {
  const Value sum = b.add(plus(b, call.input(0), call.optional(4)), call.input(1));
  return with_statistics(b, call, layer_norm(b, call, sum, call.input(2), call.optional(3)), sum, true);
}

Values lower_skip_rms_norm(Builder& b, const Call& call) {
  const Value sum = b.add(plus(b, call.input(0), call.optional(3)), call.input(1));
  const Value plain = normalise_rms(b, sum, wrap_axis(-1, b.rank(sum)), call.number("epsilon", 1e-12));
  return with_statistics(b, call, b.mul(plain, call.input(2)), sum, false);
}

// The quantised form has the scales of inputs 2 to 6 from input 8 on, and then their zero points.
template <bool kQuantised>
Values lower_embedding(Builder& b, const Call& call) {
  const Value ids = call.input(0, {-1, -1});
  const auto restored = [&](size_t i, Value x) {
    return kQuantised ? dequantise(b, x, call.input(i + 6), call.input(i + 11)) : x;
  };
  const auto look_up = [&](size_t table, Value indices) {
    return restored(table, b.gather(call.input(table, {-1, -1}), indices, 0));
  };
  Value sum =
      b.add(look_up(2, ids),
            look_up(3, !kQuantised && call.has(8) ? call.input(8) : b.iota(DType::kInt64, b.shape(ids)[1])));
  if (call.has(1)) sum = b.add(sum, look_up(4, call.input(1)));
  const Value mask = call.has(7) ? call.input(7, b.shape(ids)) : b.filled(DType::kInt32, b.shape(ids), 0);
  const Value lengths = b.pick(
      b.reduce(ir::Reduction::kSum, b.cast(b.equal(mask, b.scalar_like(mask, 1)), DType::kFloat32), {1}), 1,
      0);
  return {layer_norm(b, call, sum, restored(5, call.input(5)), restored(6, call.input(6))),
          b.cast(lengths, DType::kInt32), sum};
}

}  // namespace

std::span<const Lowering> fused_lowerings() {
  static constexpr Lowering kTable[] = {
      microsoft({"BiasGelu", 1, lower_gelu<Op::kGelu>, {2, 2}}),
      microsoft({"EmbedLayerNormalization",
                 1,
                 lower_embedding<false>,
                 {7, 9},
                 "epsilon:f mask_index_type:i",
                 0,
                 3}),
      microsoft({"FastGelu", 1, lower_gelu<Op::kGeluTanh>, {1, 2}}),
      microsoft(
          {"FusedGemm",
           1,
           lower_fused_gemm,
           {2, 3},
           "activation:s activation_alpha:f activation_beta:f activation_gamma:f alpha:f beta:f transA:i "
           "transB:i"}),
      microsoft({"FusedMatMul",
                 1,
                 lower_fused_matmul,
                 {2, 2},
                 "alpha:f transA:i transB:i transBatchA:i transBatchB:i"}),
      microsoft({"Gelu", 1, lower_gelu<Op::kGelu>}),
      microsoft({"QEmbedLayerNormalization", 1, lower_embedding<true>, {18, 18}, "epsilon:f", 0, 2}),
      microsoft({"QuickGelu", 1, lower_quick_gelu, {1, 1}, "alpha:f"}),
      microsoft({"SkipLayerNormalization", 1, lower_skip_layer_norm, {3, 5}, "epsilon:f", 0, 4}),
      microsoft({"SkipSimplifiedLayerNormalization", 1, lower_skip_rms_norm, {3, 4}, "epsilon:f", 0, 4}),
  };
  return kTable;
}

}  // namespace hr::lower
