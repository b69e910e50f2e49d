// Gives integer products their Rescale. The sweep meets the nodes after a product one at a time, and each
// makes a new product that does a little more: first a conversion to floats, then a scale and a shift for
// each column, and at last the rounding to bytes.
#include <algorithm>
#include <utility>

#include "ir/quantisation.h"
#include "passes/magnitude.h"
#include "passes/quantisation/steps.h"

namespace hr::ir::quantisation {
namespace {

// A copy of a product's node, to be changed and emitted.
class Product {
 public:
  explicit Product(Node node) : node_(std::move(node)) {}

  const Type& type() const { return node_.type; }
  Epilogue& epilogue() { return *node_.epilogue(); }

  /// Only before there is a Rescale.
  void add_bias(Builder& b, Value bias) {
    if (epilogue().bias) {
      node_.inputs[2] = b.add(node_.inputs[2], bias);
    } else {
      epilogue().bias = true;
      node_.inputs.push_back(bias);
    }
  }

  void add_rescale(const Rescale& rescale, Value scale, Value shift) {
    epilogue().rescale = rescale;
    node_.inputs.insert(node_.inputs.end(), {scale, shift});
  }

  void add_residual(Value residual) {
    epilogue().residual = true;
    node_.inputs.push_back(residual);
  }

  void add_table(Value table) {
    node_.inputs.insert(node_.inputs.begin() + static_cast<ptrdiff_t>(epilogue().table_operand()), table);
    epilogue().rescale.has_table = true;
  }

  bool only_converts(const Builder& b) { return b.number(scale()) == 1 && b.number(shift()) == 0; }

  void multiply(Builder& b, Value factor) {
    if (b.number(factor) == 1) return;
    scale() = b.number(scale()) == 1 ? factor : b.mul(scale(), factor);
    if (b.number(shift()) != 0) shift() = b.mul(shift(), factor);
  }

  void add(Builder& b, Value term) { shift() = b.number(shift()) == 0 ? term : b.add(shift(), term); }

  Value emit(Builder& b) const {
    b.set_origin(node_.origin);
    return b.emit(node_.op, node_.inputs, node_.attrs);
  }

 private:
  Value& scale() { return node_.inputs[epilogue().scale_operand()]; }
  Value& shift() { return node_.inputs[epilogue().scale_operand() + 1]; }

  Node node_;
};

// These give the product that makes `x`, if nothing else reads it.

std::optional<Product> product_of_sums(const Rewriter& b, Value x) {
  const Node& node = b.node(x);
  const bool gives_sums = node.epilogue() != nullptr && node.type.dtype == DType::kInt32 &&
                          b.dtype(node.inputs[0]) != DType::kInt32;
  return gives_sums && b.used_once(x) ? std::optional(Product(node)) : std::nullopt;
}

std::optional<Product> product_of_floats(const Rewriter& b, Value x) {
  const Epilogue* epilogue = b.node(x).epilogue();
  const bool gives_floats = epilogue != nullptr && epilogue->rescale.to == DType::kFloat32;
  if (!gives_floats || epilogue->residual || !epilogue->is_linear() || !b.used_once(x)) return std::nullopt;
  return Product(b.node(x));
}

std::optional<Product> product_of_bytes(const Rewriter& b, Value x) {
  const Epilogue* epilogue = b.node(x).epilogue();
  const bool gives_bytes =
      epilogue != nullptr && is_byte_integer(epilogue->rescale.to) && !epilogue->rescale.fixed_point;
  return gives_bytes && !epilogue->rescale.has_table && b.used_once(x) ? std::optional(Product(b.node(x)))
                                                                       : std::nullopt;
}

// From sums to floats.

// `operand` as one value for each column, or one for all. Nothing if it varies along the rows.
Value as_row(Builder& b, Value operand) {
  const Type& type = b.type(operand);
  if (type.rank() > 0 && type.size() != type.shape.back()) return {};
  return b.reshape(operand, {type.size()});
}

std::optional<Product> converted_to_floats(Rewriter& b, const Node& node) {
  std::optional<Product> product = product_of_sums(b, node.inputs[0]);
  if (!product || product->type().shape != node.type.shape) return std::nullopt;
  product->add_rescale({.to = DType::kFloat32}, b.scalar(DType::kFloat32, 1), b.scalar(DType::kFloat32, 0));
  return product;
}

// Dynamically quantised models convert and scale their sums with ordinary operators.
Replacement absorb_cast(Rewriter& b, const Node& node) {
  if (node.type.dtype != DType::kFloat32) return std::nullopt;
  const std::optional<Product> product = converted_to_floats(b, node);
  return product ? Replacement(product->emit(b)) : std::nullopt;
}

Replacement absorb_dequantise(Rewriter& b, const Node& node) {
  if (b.number(node.inputs[2]) != 0) return std::nullopt;
  std::optional<Product> product = converted_to_floats(b, node);
  if (!product) return std::nullopt;
  const Value scale = node.inputs[1];
  const Value row = as_row(b, scale);
  if (!row) return b.mul(product->emit(b), scale);
  product->multiply(b, row);
  return product->emit(b);
}

// A kAdd, kSub, kMul or kDiv, with the product as its operand number `side`.
Replacement absorb_arithmetic(Rewriter& b, const Node& node, size_t side) {
  std::optional<Product> product = product_of_floats(b, node.inputs[side]);
  if (!product || product->type() != node.type) return std::nullopt;
  const Value row = as_row(b, node.inputs[1 - side]);
  if (!row) return std::nullopt;
  if (node.op == Op::kAdd) {
    product->add(b, row);
  } else if (node.op == Op::kMul) {
    if (!product->only_converts(b) && !is_moderate(magnitude_bound(b, row).value_or(1))) return std::nullopt;
    product->multiply(b, row);
  } else if (node.op == Op::kSub) {
    if (!b.is_constant(row)) return std::nullopt;
    product->add(b, b.unary(Op::kNeg, row));
  } else {
    const double factor = 1 / b.number(row).value_or(0);
    if (factor == 0 || !is_moderate(factor)) return std::nullopt;
    product->multiply(b, b.scalar(DType::kFloat32, factor));
  }
  return product->emit(b);
}

// From floats to bytes.

// The bounds that clamping to `first` and then to `second` comes to.
Bounds combined(const Bounds& first, const Bounds& second) {
  return {std::clamp(first.low, second.low, second.high), std::clamp(first.high, second.low, second.high)};
}

// Quantised values whose parameters are known.
struct Addend {
  Value values;
  Parameters parameters;
};

std::optional<Addend> as_addend(Rewriter& b, Value x) {
  const std::optional<Quantised> quantised = dequantised_from(b, x);
  if (!quantised) return std::nullopt;
  const std::optional<Parameters> parameters = known_parameters(b, quantised->scale, quantised->zero_point);
  return parameters ? std::optional(Addend{quantised->values, *parameters}) : std::nullopt;
}

// The product whose bytes `add` adds to other bytes. It is changed to give their sum, in units of `scale`.
std::optional<Product> with_residual(Rewriter& b, const Node& add, size_t side, double scale) {
  const std::optional<Addend> result = as_addend(b, add.inputs[side]);
  const std::optional<Addend> residual = as_addend(b, add.inputs[1 - side]);
  if (!result || !residual || !b.used_once(add.inputs[side])) return std::nullopt;
  if (b.shape(result->values) != b.shape(residual->values)) return std::nullopt;
  std::optional<Product> product = product_of_bytes(b, result->values);
  if (!product || product->epilogue().residual || product->epilogue().activation != Op::kCast)
    return std::nullopt;

  Rescale& rescale = product->epilogue().rescale;
  const double product_scale = result->parameters.scale / scale;
  const double residual_scale = residual->parameters.scale / scale;
  const double offset = (rescale.zero_point - result->parameters.zero_point) * product_scale -
                        residual->parameters.zero_point * residual_scale;
  if (!is_moderate(product_scale) || !is_moderate(residual_scale)) return std::nullopt;
  rescale.product_bounds = product->epilogue().bounds;
  rescale.product_scale = static_cast<float>(product_scale);
  rescale.residual_scale = static_cast<float>(residual_scale);
  rescale.offset = static_cast<float>(offset);
  product->add_residual(residual->values);
  return product;
}

// The product whose floats `activation` reads. It is changed to give the result, in units of `scale`.
std::optional<Product> with_activation(Rewriter& b, const Node& activation, double scale) {
  std::optional<Product> product = product_of_floats(b, activation.inputs[0]);
  if (!product) return std::nullopt;
  product->epilogue().activation = activation.op;
  product->epilogue().rescale.activation_scale = static_cast<float>(1 / scale);
  return product;
}

// The product that makes `x`, changed to give it in units of `scale`.
std::optional<Product> product_in_units_of(Rewriter& b, Value x, double scale) {
  if (std::optional<Product> product = product_of_floats(b, x)) {
    product->multiply(b, b.scalar(DType::kFloat32, 1 / scale));
    return product;
  }
  if (!b.used_once(x)) return std::nullopt;
  if (is_activation(b.node(x).op)) return with_activation(b, b.node(x), scale);
  const Node* add = b.made_by(Op::kAdd, x);
  if (add == nullptr) return std::nullopt;
  std::optional<Product> product = with_residual(b, *add, 0, scale);
  return product ? product : with_residual(b, *add, 1, scale);
}

// `bounds` apply before the zero point is added.
Value emit_as_bytes(Builder& b, Product product, const Bounds& bounds, double zero_point, DType dtype) {
  const auto offset = static_cast<float>(zero_point);
  const Bounds range = saturation_bounds(dtype);
  Epilogue& epilogue = product.epilogue();
  epilogue.bounds = combined(bounds, {range.low - offset, range.high - offset});
  epilogue.rescale.to = dtype;
  epilogue.rescale.zero_point = offset;
  return product.emit(b);
}

// Bytes that only get another zero point, as when int8 becomes uint8 for the next product.
Replacement absorb_new_zero_point(Rewriter& b, const Node& quantise, const Parameters& to) {
  const std::optional<Addend> from = as_addend(b, quantise.inputs[0]);
  if (!from || from->parameters.scale != to.scale || !b.used_once(quantise.inputs[0])) return std::nullopt;
  std::optional<Product> product = product_of_bytes(b, from->values);
  if (!product) return std::nullopt;
  const Epilogue epilogue = product->epilogue();
  const double zero_point = epilogue.rescale.zero_point - from->parameters.zero_point + to.zero_point;
  return emit_as_bytes(b, std::move(*product), epilogue.bounds, zero_point, quantise.type.dtype);
}

Replacement absorb_quantise(Rewriter& b, const Node& node) {
  const std::optional<Parameters> to = known_parameters(b, node);
  if (!to || !is_byte_integer(node.type.dtype)) return std::nullopt;
  Value x = node.inputs[0];
  if (b.node(x).op == Op::kDequantise) return absorb_new_zero_point(b, node, *to);

  // An activation's clamp commutes with rounding.
  Bounds bounds;
  if (const Node* clamp = b.made_by(Op::kClamp, x)) {
    const auto& given = clamp->get<Bounds>();
    if (!b.used_once(x) || !(given.low <= given.high)) return std::nullopt;
    bounds = {static_cast<float>(given.low / to->scale), static_cast<float>(given.high / to->scale)};
    x = clamp->inputs[0];
  }
  std::optional<Product> product = product_in_units_of(b, x, to->scale);
  if (!product) return std::nullopt;
  return emit_as_bytes(b, std::move(*product), bounds, to->zero_point, node.type.dtype);
}

// From sums to bytes in fixed point.

Replacement absorb_requantise(Rewriter& b, const Node& node) {
  if (!is_byte_integer(node.type.dtype)) return std::nullopt;
  Value sums = node.inputs[0];
  const Node* add = b.made_by(Op::kAdd, sums);
  const bool adds_bias = add != nullptr && b.used_once(sums) && b.type(add->inputs[0]) == add->type &&
                         b.rank(add->inputs[1]) <= 1;
  if (adds_bias) sums = add->inputs[0];

  std::optional<Product> product = product_of_sums(b, sums);
  if (!product) return std::nullopt;
  if (adds_bias) product->add_bias(b, b.broadcast(add->inputs[1], {node.type.shape.back()}));
  product->add_rescale({.to = node.type.dtype, .fixed_point = node.get<Requantisation>()}, node.inputs[1],
                       node.inputs[2]);
  return product->emit(b);
}

}  // namespace

Replacement fuse_rescale(Rewriter& b, const Node& node) {
  if (node.is_constant || node.type.size() == 0) return std::nullopt;
  switch (node.op) {
    case Op::kCast: return absorb_cast(b, node);
    case Op::kDequantise: return absorb_dequantise(b, node);
    case Op::kAdd:
    case Op::kMul: {
      const Replacement fused = absorb_arithmetic(b, node, 0);
      return fused ? fused : absorb_arithmetic(b, node, 1);
    }
    case Op::kSub:
    case Op::kDiv: return absorb_arithmetic(b, node, 0);
    case Op::kQuantise: return absorb_quantise(b, node);
    case Op::kRequantise: return absorb_requantise(b, node);
    default: return std::nullopt;
  }
}

Replacement fuse_table(Rewriter& b, const Node& node) {
  if (node.op != Op::kLookup || node.inputs.size() != 2 || !b.used_once(node.inputs[1])) return std::nullopt;
  const Node& before = b.node(node.inputs[1]);
  if (before.epilogue() == nullptr) return std::nullopt;
  const Rescale& rescale = before.epilogue()->rescale;
  if (!is_byte_integer(rescale.to) || rescale.has_table) return std::nullopt;
  Product product(before);
  product.add_table(node.inputs[0]);
  return product.emit(b);
}

}  // namespace hr::ir::quantisation
