#include "autodiff/masked_rows.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/element.h"

namespace hr::autodiff {
namespace {

using ir::Op;
using ir::Value;

bool is_made_by(const ir::Builder& b, Value value, Op op) {
  return b.node(owner_of(b.program(), value)).op == op;
}

enum class Masking : uint8_t { kNothing, kSomeKeys, kWholeRow };

Masking masking_by(const Tensor& mask) {
  const Load<double> read = loader<double>(mask.dtype());
  const int64_t width = mask.shape().empty() ? 1 : mask.shape().back();
  Masking found = Masking::kNothing;
  for (int64_t start = 0; start < mask.size(); start += width) {
    int64_t masked = 0;
    for (int64_t i = start; i < start + width; ++i) masked += std::isinf(read(mask.data(), i)) ? 1 : 0;
    if (masked == width) return Masking::kWholeRow;
    if (masked > 0) found = Masking::kSomeKeys;
  }
  return found;
}

// The Attention operator finds the rows whose largest bias is minus infinity, and gives them another.
bool unmasks_rows(const ir::Builder& b, const ir::Node& node) {
  if (node.op != Op::kSelect || !b.is_constant(node.inputs[1])) return false;
  const ir::Node& test = b.node(owner_of(b.program(), node.inputs[0]));
  return test.op == Op::kEqual && is_made_by(b, test.inputs[0], Op::kReduce) &&
         b.number(test.inputs[1]).value_or(0) == -INFINITY;
}

// What the constant operands of a sum or a select may do to scores.
Masking masking_by(ir::Builder& b, const ir::Node& node) {
  const ir::Values& in = node.inputs;
  if (node.op != Op::kSelect) {
    const auto mask = std::ranges::find_if(in, [&](Value x) { return b.is_constant(x); });
    return mask == in.end() ? Masking::kNothing : masking_by(b.contents(*mask));
  }
  const auto fill = [&](Value x) { return b.is_constant(x) ? x : b.scalar_like(x, 0); };
  const auto masks = [&](Value x) { return masking_by(b.contents(fill(x))) != Masking::kNothing; };
  if (!masks(in[1]) && !masks(in[2])) return Masking::kNothing;
  if (!b.is_constant(in[0])) return Masking::kWholeRow;
  return masking_by(b.contents(b.select(in[0], fill(in[1]), fill(in[2]))));
}

}  // namespace

MaskedRows::MaskedRows(ir::Builder& b, Value loss, const ir::Values& weights)
    : b_(b), loss_(loss), is_weight_(b.program().size()), follows_mask_(b.program().size()) {
  for (const Value weight : weights) is_weight_[weight.id] = true;
  for (int32_t id = 0; id <= loss.id; ++id) {
    const ir::Node& node = b.node({id});
    // A choice between a softmax and something else, by its own results, is the model's test for NaN.
    const bool is_guard =
        node.op == Op::kSelect && follows_mask_[node.inputs[0].id] &&
        (is_made_by(b, node.inputs[1], Op::kSoftmax) || is_made_by(b, node.inputs[2], Op::kSoftmax));
    follows_mask_[id] = !is_guard && reads_masked_row(node);
    if (node.op == Op::kSoftmax && !follows_mask_[id]) follows_mask_[id] = may_mask_a_row(node.inputs[0]);
  }
}

bool MaskedRows::reads_masked_row(const ir::Node& node) const {
  return std::ranges::any_of(node.inputs, [&](Value input) { return follows_mask_[input.id]; });
}

// It follows the scores back through their arithmetic. Data, a logarithm, or two masks together may hold
// minus infinity all along a row.
bool MaskedRows::may_mask_a_row(Value scores) const {
  int partial_masks = 0;
  std::set<int32_t> seen;
  ir::Values pending = {scores};
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    const ir::Node& node = b_.node(next);
    if (b_.is_constant(next) || !is_float(node.type.dtype) || !seen.insert(next.id).second) continue;
    if (unmasks_rows(b_, node)) continue;
    switch (node.op) {
      case Op::kInput:
        if (!is_weight_[next.id]) return true;
        continue;
      case Op::kLog: return true;
      case Op::kAdd:
      case Op::kSub:
      case Op::kSelect: {
        const Masking masking = masking_by(b_, node);
        if (masking == Masking::kSomeKeys) ++partial_masks;
        if (masking == Masking::kWholeRow || partial_masks > 1) return true;
        break;
      }
      case Op::kBroadcast:
      case Op::kCast:
      case Op::kConcat:
      case Op::kDiv:
      case Op::kMul:
      case Op::kReshape:
      case Op::kSlice:
      case Op::kTranspose: break;
      default: continue;
    }
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  return false;
}

Value MaskedRows::gradient_of_loss() const {
  const Value one = b_.scalar_like(loss_, 1);
  return follows_mask_[loss_.id] ? b_.select(b_.equal(loss_, loss_), one, loss_) : one;
}

std::optional<ir::Node> MaskedRows::with_cleared_operands(Value value) const {
  const ir::Node& node = b_.node(value);
  if (!reads_masked_row(node)) return std::nullopt;
  // The rules for roots, and for a product with a logarithm, look at how their operand was made. They keep a
  // gradient of 0 by themselves.
  if (node.op == Op::kSqrt || node.op == Op::kPow) return std::nullopt;
  ir::Node copy = node;
  for (Value& input : copy.inputs) {
    if (node.op != Op::kMul || !is_made_by(b_, input, Op::kLog)) input = cleared(input);
  }
  return copy;
}

Value MaskedRows::cleared(Value value) const {
  if (!follows_mask_[value.id] || !is_float(b_.dtype(value))) return value;
  return b_.select(b_.equal(value, value), value, b_.scalar_like(value, 0));
}

}  // namespace hr::autodiff
