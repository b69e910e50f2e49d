#include "passes/pattern.h"

#include <cmath>

namespace hr::ir {

Pattern Pattern::variable(size_t slot) {
  Pattern pattern(0);
  pattern.slot_ = slot;
  return pattern;
}

std::optional<Pattern::Bindings> Pattern::match(const Builder& b, const Node& node) const {
  Bindings bound;
  return match(b, node, bound) ? std::optional(bound) : std::nullopt;
}

bool Pattern::match(const Builder& b, Value value, Bindings& bound) const {
  if (op_) return match(b, b.node(value), bound);
  if (slot_) {
    if (!bound[*slot_]) bound[*slot_] = value;
    return bound[*slot_] == value;
  }
  const std::optional<double> number = b.number(value);
  return number && std::abs(*number - number_) <= 1e-6 * std::abs(number_);
}

bool Pattern::match(const Builder& b, const Node& node, Bindings& bound) const {
  if (node.op != op_ || node.inputs.size() != operands_.size() || (accept_ != nullptr && !accept_(node)))
    return false;
  if (match_operands(b, node.inputs, bound)) return true;
  const bool commutes = node.op == Op::kAdd || node.op == Op::kMul;
  return commutes && match_operands(b, std::array{node.inputs[1], node.inputs[0]}, bound);
}

bool Pattern::match_operands(const Builder& b, std::span<const Value> values, Bindings& bound) const {
  Bindings attempt = bound;
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (!operands_[i].match(b, values[i], attempt)) return false;
  }
  bound = attempt;
  return true;
}

}  // namespace hr::ir
