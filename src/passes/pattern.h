// Expressions to look for in a program, written as the arithmetic that they match.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace hr::ir {

class Pattern {
 public:
  /// What the variables of a pattern stood for.
  using Bindings = std::array<Value, 4>;

  /// A scalar constant that equals `number` to within the rounding of a float.
  Pattern(double number) : number_(number) {}
  /// Any operands of a commutative operation may be swapped. `accept` can check the node's attributes.
  Pattern(Op op, std::vector<Pattern> operands, bool (*accept)(const Node&) = nullptr)
      : op_(op), operands_(std::move(operands)), accept_(accept) {}
  /// Any value, but the same one wherever `slot` appears.
  static Pattern variable(size_t slot);

  std::optional<Bindings> match(const Builder& b, const Node& node) const;

 private:
  bool match(const Builder& b, const Node& node, Bindings& bound) const;
  bool match(const Builder& b, Value value, Bindings& bound) const;
  /// Leaves `bound` as it is unless they all match.
  bool match_operands(const Builder& b, std::span<const Value> values, Bindings& bound) const;

  std::optional<Op> op_;
  std::vector<Pattern> operands_;
  bool (*accept_)(const Node&) = nullptr;
  std::optional<size_t> slot_;
  double number_ = 0;
};

inline Pattern operator+(const Pattern& a, const Pattern& b) { return {Op::kAdd, {a, b}}; }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return {Op::kSub, {a, b}}; }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return {Op::kMul, {a, b}}; }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return {Op::kDiv, {a, b}}; }

}  // namespace hr::ir
