// Puts requantised products in the forms that the kernels take.
#include <algorithm>
#include <utility>

#include "cpu/fusions.h"
#include "cpu/prepare.h"
#include "ir/reference.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Rewriter;
using ir::Value;

bool is_depthwise_on_bytes(const ir::Node& node) {
  return node.op == Op::kConv && node.get<ir::Conv>().input_zero_point;
}

bool has_small_factors(const ir::Program& program, const ir::Node& product) {
  const size_t first = product.epilogue()->scale_operand();
  const ir::Values operands = {product.inputs[first], product.inputs[first + 1]};
  if (!program[operands[0]].is_constant || !program[operands[1]].is_constant) return false;
  // The copies are aligned, which a file's bytes may not be.
  const std::vector<Tensor> contents = ir::evaluate(program, operands);
  const Tensor multipliers = contents[0].clone();
  const Tensor shifts = contents[1].clone();
  return are_small_factors(multipliers.values<int32_t>().data(), shifts.values<int32_t>().data(),
                           shifts.size());
}

bool has_kernel(const ir::Program& program, const ir::Node& product) {
  if (is_depthwise_on_bytes(product) && !is_depthwise(product, program[product.inputs[0]].type)) return false;
  return !product.epilogue()->rescale.fixed_point || has_small_factors(program, product);
}

bool can_multiply_as_bytes(const Rewriter& b, const ir::Node& conv) {
  constexpr int64_t kMaxTaps = 256;
  const Value w = conv.inputs[1];
  return b.dtype(w) == DType::kInt8 && b.rank(w) == 4 &&
         product(conv.get<ir::Conv>().window.taps) <= kMaxTaps;
}

// The bytes are multiplied as they are, and the bias takes out what their zero point adds.
void multiply_as_bytes(Rewriter& b, ir::Node& conv) {
  auto& attrs = conv.attrs.get<ir::Conv>();
  const Value w = conv.inputs[1];
  attrs.format = ir::ProductFormat::kUInt8Int8;
  conv.inputs[1] = as_words(b, w, /*axis=*/0);
  const int zero_point = attrs.input_zero_point.value_or(0);
  if (zero_point == 0) return;
  const Value sums = b.reduce(ir::Reduction::kSum, b.cast(w, DType::kFloat32), {0, 1, 2});
  const Value correction = b.mul(b.cast(b.reshape(sums, {attrs.groups}), DType::kInt32), -zero_point);
  if (attrs.epilogue.bias) {
    conv.inputs[2] = b.add(conv.inputs[2], correction);
  } else {
    attrs.epilogue.bias = true;
    conv.inputs.insert(conv.inputs.begin() + 2, correction);
  }
}

Value prepare_depthwise(Rewriter& b, ir::Node conv, const Simd& simd) {
  if (simd.windows.has_int8_depthwise && can_multiply_as_bytes(b, conv)) {
    multiply_as_bytes(b, conv);
  } else {
    conv.inputs[1] = b.cast(conv.inputs[1], DType::kFloat32);
  }
  return b.emit(conv.op, std::move(conv.inputs), std::move(conv.attrs));
}

}  // namespace

ir::Program prepare_quantised(ir::Program program, const Simd& simd) {
  const auto lacks_kernel = [](const ir::Program& whole, const ir::Node& node) {
    return !has_kernel(whole, node);
  };
  program = ir::expand_quantisation(std::move(program), lacks_kernel);
  if (std::ranges::none_of(program.nodes, is_depthwise_on_bytes)) return program;
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> ir::Replacement {
    if (!is_depthwise_on_bytes(node)) return std::nullopt;
    return prepare_depthwise(b, node, simd);
  });
}

}  // namespace hr::cpu
