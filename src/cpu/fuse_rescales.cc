#include <algorithm>

#include "base/element.h"
#include "cpu/fusions.h"
#include "cpu/geometry.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Replacement;
using ir::Rewriter;
using ir::Value;

bool is_bytes(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

// A copy of a product's node, to be changed and emitted.
struct Product {
  ir::Node node;

  ir::Epilogue& epilogue() { return *node.epilogue(); }
  Value& scale() { return node.inputs[epilogue().scale_operand()]; }
  Value& shift() { return node.inputs[epilogue().scale_operand() + 1]; }

  void multiply(Rewriter& b, Value factor) {
    scale() = b.number(scale()) == 1 ? factor : b.mul(scale(), factor);
    if (b.number(shift()) != 0) shift() = b.mul(shift(), factor);
  }
  void add(Rewriter& b, Value term) { shift() = b.number(shift()) == 0 ? term : b.add(shift(), term); }
  Value emit(Rewriter& b) const {
    return b.set_origin(node.origin), b.emit(node.op, node.inputs, node.attrs);
  }
};

// A product that is rescaled to float32, or to bytes, and that nothing else reads.
std::optional<Product> product_in(const Rewriter& b, Value x, bool as_bytes) {
  const ir::Node* cast = as_bytes ? b.made_by(Op::kCast, x) : nullptr;
  if (cast != nullptr && b.used_once(x)) x = cast->inputs[0];
  const ir::Epilogue* epilogue = b.node(x).epilogue();
  const bool fits = epilogue != nullptr && epilogue->rescale && !epilogue->rescale.exact &&
                    is_bytes(b.dtype(x)) == as_bytes && b.used_once(x);
  return fits ? std::optional(Product{b.node(x)}) : std::nullopt;
}

// A value as base * factor + offset.
struct Linear {
  Value base;
  double factor = 1, offset = 0;
  bool is_read_once = true;
};

Linear linear_in(const Rewriter& b, Linear found) {
  for (;;) {
    const ir::Node& node = b.node(found.base);
    found.is_read_once = found.is_read_once && b.used_once(found.base);
    const bool shifts = node.op == Op::kAdd || node.op == Op::kSub;
    const bool scales = node.op == Op::kMul || node.op == Op::kDiv;
    if (!(shifts || scales) || b.type(node.inputs[0]) != node.type) return found;
    const double number = b.number(node.inputs[1]).value_or(NAN);
    if (!std::isfinite(number) || (number == 0 && node.op == Op::kDiv)) return found;
    if (shifts) found.offset += found.factor * (node.op == Op::kAdd ? number : -number);
    if (scales) found.factor *= node.op == Op::kMul ? number : 1 / number;
    found.base = node.inputs[0];
  }
}

// The sum of a product's bytes and other bytes, each at a scale of its own.
std::optional<Product> with_residual(const Rewriter& b, const Linear& sum) {
  const ir::Node* add = b.made_by(Op::kAdd, sum.base);
  for (size_t i = 0; add != nullptr && i < 2; ++i) {
    const Linear own = linear_in(b, {add->inputs[i], sum.factor}),
                 other = linear_in(b, {add->inputs[1 - i], sum.factor});
    const ir::Node* cast = b.made_by(Op::kCast, other.base);
    std::optional<Product> product = product_in(b, own.base, true);
    if (!product || !own.is_read_once || product->epilogue().residual ||
        product->node.type.shape != add->type.shape || cast == nullptr ||
        !is_bytes(b.dtype(cast->inputs[0])) || cast->type != add->type)
      continue;
    ir::Rescale& rescale = product->epilogue().rescale;
    rescale.first = product->epilogue().bounds;
    rescale.own = static_cast<float>(own.factor), rescale.other = static_cast<float>(other.factor);
    rescale.offset = static_cast<float>(sum.offset + own.offset + other.offset + own.factor * rescale.zero);
    product->epilogue().residual = true;
    product->node.inputs.push_back(cast->inputs[0]);
    return product;
  }
  return std::nullopt;
}

void narrow(ir::Bounds& bounds, const ir::Bounds& inner) {
  bounds = {std::clamp(inner.low, bounds.low, bounds.high), std::clamp(inner.high, bounds.low, bounds.high)};
}

// clamp(round(x) + zero) to the range of a byte type. Bytes that are only moved to the other type need no
// round.
Replacement quantise(Rewriter& b, const ir::Node& clamp) {
  ir::Bounds bounds = clamp.get<ir::Bounds>();
  const Linear whole = linear_in(b, {clamp.inputs[0]});
  const auto zero = static_cast<float>(whole.offset);
  if ((bounds.low != 0 && bounds.low != -128) || bounds.high != bounds.low + 255 || whole.factor != 1 ||
      zero != std::floor(zero) || std::abs(zero) > 255 || !whole.is_read_once)
    return std::nullopt;
  const DType to = bounds.low == 0 ? DType::kUInt8 : DType::kInt8;
  std::optional<Product> product = product_in(b, whole.base, true);
  const float total = zero + (product ? product->epilogue().rescale.zero : 0);
  bounds = {bounds.low - total, bounds.high - total};
  if (product) {
    narrow(bounds, product->epilogue().bounds);
  } else if (const ir::Node* round = b.made_by(Op::kRound, whole.base)) {
    Linear steps = linear_in(b, {round->inputs[0]});
    // An activation's clamp commutes with rounding.
    if (const ir::Node* inner = b.made_by(Op::kClamp, steps.base); inner != nullptr && steps.factor > 0) {
      const float low = inner->get<ir::Bounds>().low, high = inner->get<ir::Bounds>().high;
      if (!(low <= high)) return std::nullopt;
      narrow(bounds, {static_cast<float>(low * steps.factor + steps.offset),
                      static_cast<float>(high * steps.factor + steps.offset)});
      steps.base = inner->inputs[0];
      steps = linear_in(b, steps);
    }
    // The scales of quantised models are far smaller than a moderate factor, so this has its own bound.
    if (!steps.is_read_once || std::abs(steps.factor) > 0x1p64) return std::nullopt;
    if ((product = product_in(b, steps.base, false))) {
      product->multiply(b, b.scalar(DType::kFloat32, steps.factor));
      product->add(b, b.scalar(DType::kFloat32, steps.offset));
    } else {
      product = with_residual(b, steps);
    }
  }
  if (!product) return std::nullopt;
  product->epilogue().bounds = bounds, product->epilogue().rescale.to = to,
  product->epilogue().rescale.zero = total;
  return b.cast(product->emit(b), DType::kFloat32);
}

Replacement absorb_by_column(Rewriter& b, const ir::Node& node) {
  for (const size_t i : {0, 1}) {
    std::optional<Product> product = product_in(b, node.inputs[i], false);
    const ir::Type& other = b.type(node.inputs[1 - i]);
    if (!product || product->node.type != node.type ||
        (other.rank() > 0 && other.size() != other.shape.back()))
      continue;
    const bool is_first_factor = b.number(product->scale()) == 1 && b.number(product->shift()) == 0;
    if (node.op == Op::kMul && !is_first_factor &&
        !ir::is_moderate(ir::magnitude_bound(b, node.inputs[1 - i]).value_or(1)))
      continue;
    const Value row = b.reshape(node.inputs[1 - i], {other.size()});
    node.op == Op::kMul ? product->multiply(b, row) : product->add(b, row);
    return product->emit(b);
  }
  return std::nullopt;
}

Replacement absorb_cast(Rewriter& b, const ir::Node& node, const NodeFilter& is_own) {
  const ir::Node& from = b.node(node.inputs[0]);
  if (from.op == Op::kCast && from.type.dtype == DType::kFloat32 && is_bytes(node.type.dtype) &&
      b.type(from.inputs[0]) == node.type) {
    // Whatever else reads the floats reads the bytes too.
    if (!b.used_once(node.inputs[0])) b.add_uses(from.inputs[0], 1);
    return from.inputs[0];
  }
  if (node.type.dtype != DType::kFloat32 || !is_integer_product(b.program(), from) ||
      !b.used_once(node.inputs[0]) || !is_own(b.program(), from))
    return std::nullopt;
  Product product = {from};
  product.epilogue().rescale.to = DType::kFloat32;
  product.node.inputs.insert(product.node.inputs.end(),
                             {b.scalar(DType::kFloat32, 1), b.scalar(DType::kFloat32, 0)});
  return product.emit(b);
}

}  // namespace

bool is_integer_product(const ir::Program& program, const ir::Node& node) {
  return node.epilogue() != nullptr && node.type.dtype == DType::kInt32 &&
         program[node.inputs[0]].type.dtype != DType::kInt32 &&
         (node.op == Op::kMatMul || node.type.rank() <= 2 + Geometry::kAxes);
}

ir::Program fuse_rescales(ir::Program program, const NodeFilter& is_own) {
  if (std::ranges::none_of(program.nodes,
                           [&](const ir::Node& node) { return is_integer_product(program, node); }))
    return program;
  return ir::fuse_epilogues(
      ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> Replacement {
        if (node.type.size() == 0) return std::nullopt;
        if (node.op == Op::kCast) return absorb_cast(b, node, is_own);
        if (node.type.dtype != DType::kFloat32) return std::nullopt;
        if (node.op == Op::kClamp) return quantise(b, node);
        return node.op == Op::kMul || node.op == Op::kAdd ? absorb_by_column(b, node) : std::nullopt;
      }));
}

}  // namespace hr::cpu
