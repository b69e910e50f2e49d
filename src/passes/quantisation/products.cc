// Finds the integer products in a model that wraps float operators in Quantise and Dequantise.
#include <cstdint>

#include "ir/integer_products.h"
#include "passes/quantisation/steps.h"

namespace hr::ir::quantisation {
namespace {

// Up to this depth, no sum of products of bytes less their zero points can overflow int32. A model's float
// product must not wrap, so a deeper one stays in floats.
constexpr int64_t kDeepestSafeSum = INT32_MAX / (255 * 255);

bool has_integer_form(const Builder& b, const Node& product) {
  const Epilogue& epilogue = *product.epilogue();
  if (epilogue.residual || epilogue.rescale || !epilogue.is_linear()) return false;
  const Type& weights = b.type(product.inputs[1]);
  if (hr::product(weights.shape, 0, weights.rank() - 1) > kDeepestSafeSum) return false;
  if (product.op == Op::kMatMul) return weights.rank() == 2;
  // With one channel for several filters, floats are faster.
  const int64_t groups = product.get<Conv>().groups;
  const bool is_depthwise = groups > 1 && groups == weights.shape.back();
  return is_depthwise || weights.shape[weights.rank() - 2] > 1;
}

Value integer_sums(Builder& b, const Node& product, const Quantised& x, const Quantised& w) {
  const IntegerFactor data = {x.values, x.zero_point};
  const IntegerFactor weights = {w.values, w.zero_point};
  if (product.op == Op::kMatMul) return integer_matmul(b, data, weights);
  const auto& conv = product.get<Conv>();
  return integer_conv(b, data, weights, conv.window, conv.groups);
}

}  // namespace

Replacement multiply_integers(Rewriter& b, const Node& node) {
  if (node.epilogue() == nullptr || node.type.dtype != DType::kFloat32 || !has_integer_form(b, node))
    return std::nullopt;
  // A scale can be taken out of a sum only if it is the same for all the terms.
  const std::optional<Quantised> x = move_before_dequantising(b, node.inputs[0]);
  if (!x || x->axis) return std::nullopt;
  const std::optional<Quantised> w = move_before_dequantising(b, node.inputs[1]);
  if (!w || (w->axis && w->axis != b.rank(w->values) - 1)) return std::nullopt;

  const Value sums = integer_sums(b, node, *x, *w);
  const Value result = b.dequantise(sums, b.mul(x->scale, w->scale));
  return node.epilogue()->bias ? b.add(result, node.inputs[2]) : result;
}

}  // namespace hr::ir::quantisation
