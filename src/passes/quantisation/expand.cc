// Writes quantisation out as element-wise arithmetic, which formulas and every back end can run.
#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/dtype_traits.h"
#include "ir/quantisation.h"
#include "passes/passes.h"
#include "passes/quantisation/steps.h"

namespace hr::ir {
namespace quantisation {
namespace {

bool has_padding_value(const Node& node) {
  return node.op == Op::kConv && node.get<Conv>().padding_value != 0;
}

bool has_bytes_by_int16(const Program& program, const Node& product) {
  const DType left = program[product.inputs[0]].type.dtype;
  return left == DType::kUInt8 && program[product.inputs[1]].type.dtype == DType::kInt16;
}

bool is_fused_product(const Program& program, const Node& node) {
  if (node.epilogue() == nullptr) return false;
  return node.epilogue()->rescale || has_padding_value(node) || has_bytes_by_int16(program, node);
}

// It remembers how it made each value, so that a round trip can stay in floats, and so within one formula.
class Expander {
 public:
  explicit Expander(const ProductFilter& expands_product) : expands_product_(expands_product) {}

  Replacement expand(Rewriter& b, const Node& node) {
    if (node.op == Op::kQuantise) return quantise(b, node);
    if (node.op == Op::kDequantise) return dequantise(b, node);
    if (node.op == Op::kCast && node.type.dtype == DType::kFloat32) return skip_round_trip(b, node.inputs[0]);
    if (!is_fused_product(b.program(), node) || !expands_product_(b.program(), node)) return std::nullopt;
    const Epilogue& epilogue = *node.epilogue();
    const Value sums = sums_of(b, node);
    if (!epilogue.rescale) return sums;
    const Value result = rescale(b, node, sums);
    if (!epilogue.rescale.has_table) return result;
    return b.emit(Op::kLookup, {node.inputs[epilogue.table_operand()], result});
  }

 private:
  /// An integer tensor is the cast of saturate(whole_numbers + zero point).
  struct Rounded {
    Value whole_numbers, zero_point;
    Bounds bounds;
  };
  /// A float tensor is whole_numbers * scale.
  struct Scaled {
    Value whole_numbers;
    double scale;
  };

  static Value times(Builder& b, Value x, Value factor) {
    return b.number(factor) == 1 ? x : b.mul(x, factor);
  }
  static Value plus(Builder& b, Value x, Value term) { return b.number(term) == 0 ? x : b.add(x, term); }

  Value store(Builder& b, const Rounded& rounded, DType dtype) {
    const Value shifted = plus(b, rounded.whole_numbers, rounded.zero_point);
    const Value stored = b.cast(b.saturate(shifted, rounded.bounds.low, rounded.bounds.high), dtype);
    if (bits_of(dtype) <= 16) rounded_.emplace(stored.id, rounded);
    return stored;
  }

  // The floats that `x` was cast from, unless it has other readers and must be stored anyway.
  Replacement skip_round_trip(Rewriter& b, Value x) const {
    const auto found = rounded_.find(x.id);
    if (found == rounded_.end() || !b.used_once(x) || b.is_constant(x)) return std::nullopt;
    const Rounded& rounded = found->second;
    // Even a zero point of 0 is added, which turns the -0 that rounding can give into 0, as the cast would.
    const Value shifted = b.add(rounded.whole_numbers, rounded.zero_point);
    return b.saturate(shifted, rounded.bounds.low, rounded.bounds.high);
  }

  Value as_floats(Rewriter& b, Value x) const {
    const Replacement unstored = skip_round_trip(b, x);
    return unstored ? *unstored : b.cast(x, DType::kFloat32);
  }

  Value dequantise(Rewriter& b, const Node& node) {
    const Value values = node.inputs[0];
    const Value zero_point = node.inputs[2];
    Value centred = as_floats(b, values);
    if (b.number(zero_point) != 0) centred = b.sub(centred, b.cast(zero_point, DType::kFloat32));
    const Value result = times(b, centred, node.inputs[1]);
    const std::optional<Parameters> parameters = known_parameters(b, node);
    if (parameters && is_byte_integer(b.dtype(values)) && b.dtype(zero_point) == b.dtype(values))
      scaled_.emplace(result.id, Scaled{centred, parameters->scale});
    return b.reshape(result, node.type.shape);
  }

  // round(x / scale)
  Value rounded_quotient(Builder& b, Value x, Value scale) const {
    const auto found = scaled_.find(x.id);
    if (found != scaled_.end() && b.number(scale) == found->second.scale) return found->second.whole_numbers;
    return b.unary(Op::kRound, b.number(scale) == 1 ? x : b.div(x, scale));
  }

  Value quantise(Builder& b, const Node& node) {
    const Value whole_numbers = rounded_quotient(b, node.inputs[0], node.inputs[1]);
    const Rounded rounded = {whole_numbers, b.cast(node.inputs[2], DType::kFloat32),
                             saturation_bounds(node.type.dtype)};
    return b.reshape(store(b, rounded, node.type.dtype), node.type.shape);
  }

  // The product's int32 sums, with their bias.
  static Value sums_of(Builder& b, Node product) {
    Epilogue& epilogue = *product.epilogue();
    product.inputs.resize(epilogue.scale_operand());
    epilogue = {.bias = epilogue.bias};
    Value& x = product.inputs[0];
    if (has_padding_value(product)) {
      auto& conv = product.attrs.get<Conv>();
      const Value fill = b.scalar_like(x, std::exchange(conv.padding_value, 0));
      x = b.pad(x, conv.window.take_padding(), fill);
    }
    if (has_bytes_by_int16(b.program(), product)) x = b.cast(x, DType::kInt16);
    return b.emit(product.op, product.inputs, product.attrs);
  }

  static Value finish_floats(Builder& b, const Node& product, Value y) {
    const Epilogue& epilogue = *product.epilogue();
    if (epilogue.residual) y = b.add(y, product.inputs.back());
    if (!epilogue.bounds.is_open()) y = b.clamp(y, epilogue.bounds.low, epilogue.bounds.high);
    return epilogue.activation == Op::kCast ? y : b.unary(epilogue.activation, y);
  }

  Value finish_bytes(Rewriter& b, const Node& product, Value y) {
    const Epilogue& epilogue = *product.epilogue();
    const Rescale& rescale = epilogue.rescale;
    if (epilogue.activation != Op::kCast)
      y = b.mul(b.unary(epilogue.activation, y), rescale.activation_scale);
    if (epilogue.residual) {
      const Value rounded =
          b.unary(Op::kRound, b.saturate(y, rescale.product_bounds.low, rescale.product_bounds.high));
      const Value residual =
          b.add(b.mul(as_floats(b, product.inputs.back()), rescale.residual_scale), rescale.offset);
      y = b.add(b.mul(rounded, rescale.product_scale), residual);
    }
    const Bounds bounds = {std::nearbyint(epilogue.bounds.low) + rescale.zero_point,
                           std::nearbyint(epilogue.bounds.high) + rescale.zero_point};
    return store(b, {b.unary(Op::kRound, y), b.scalar_like(y, rescale.zero_point), bounds}, rescale.to);
  }

  Value rescale(Rewriter& b, const Node& product, Value sums) {
    const Epilogue& epilogue = *product.epilogue();
    const Value scale = product.inputs[epilogue.scale_operand()];
    const Value shift = product.inputs[epilogue.scale_operand() + 1];
    if (epilogue.rescale.fixed_point)
      return b.emit(Op::kRequantise, {sums, scale, shift}, *epilogue.rescale.fixed_point);
    const Value y = plus(b, times(b, b.cast(sums, DType::kFloat32), scale), shift);
    return epilogue.rescale.to == DType::kFloat32 ? finish_floats(b, product, y)
                                                  : finish_bytes(b, product, y);
  }

  const ProductFilter& expands_product_;
  std::unordered_map<int32_t, Rounded> rounded_;
  std::unordered_map<int32_t, Scaled> scaled_;
};

}  // namespace
}  // namespace quantisation

Program expand_quantisation(Program program, const ProductFilter& expands_product) {
  const auto may_be_expanded = [&](const Node& node) {
    return node.op == Op::kQuantise || node.op == Op::kDequantise ||
           quantisation::is_fused_product(program, node);
  };
  if (std::ranges::none_of(program.nodes, may_be_expanded)) return program;
  quantisation::Expander expander(expands_product);
  return rewrite(std::move(program), [&](Rewriter& b, const Node& node) { return expander.expand(b, node); });
}

}  // namespace hr::ir
