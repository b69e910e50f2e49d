// A gradient rule gets the gradient of a node's result, and gives those of its operands.
#pragma once

#include <vector>

#include "autodiff/differentiate.h"

namespace hr::autodiff {

using ir::Builder;
using ir::Op;
using ir::Value;
using ir::Values;

/// The terms of one value's gradient. Two kinds are kept apart, because many of them can be made at once.
class GradientTerms {
 public:
  void add(Builder& b, Value term) { sum_ = sum_ ? b.add(sum_, term) : term; }
  /// A term that is zero outside a stretch of one axis.
  void add_part(int64_t axis, int64_t start, Value part) { parts_.push_back({axis, start, part}); }
  /// The transpose of `x` times `y`, both taken as rows.
  void add_outer(Value x, Value y) {
    lefts_.push_back(x);
    rights_.push_back(y);
  }

  /// The sum of all terms of the gradient of `of`. No value if there are none.
  Value total(Builder& b, Value of) &&;

 private:
  struct Part {
    int64_t axis;
    int64_t start;
    Value value;
  };
  void add_parts(Builder& b, const ir::Type& type);
  void add_outers(Builder& b, Value of);

  Value sum_;
  std::vector<Part> parts_;
  Values lefts_;
  Values rights_;
};

/// What a rule gets: one node, with the gradient of its result.
struct RuleContext {
  Builder& b;
  const ir::Node& node;
  Value result;
  /// The gradient of `result`.
  Value grad;
  /// For each operand; null if it needs no gradient.
  std::vector<GradientTerms*> terms;

  Value input(size_t i) const { return node.inputs[i]; }
  bool needs_gradient(size_t i) const { return i < terms.size() && terms[i] != nullptr; }
  Value number(double value) const { return b.scalar_like(grad, value); }
  Value equals(Value x, double value) const { return b.equal(x, b.scalar_like(x, value)); }
  /// `x` where `condition` holds, and otherwise 0.
  Value where(Value condition, Value x) const { return b.select(condition, x, number(0)); }
  /// Adds `term` to an operand's gradient, summed over the axes along which the operand was broadcast.
  void add_gradient(size_t i, Value term) const;
  /// The same for a product, which need not be made if only the sums of its columns are wanted.
  void add_product_gradient(size_t i, Value first, Value second) const;
};

/// Each applies the node's rule and returns true, or returns false if the operation is not of its family.
bool elementwise_rule(const RuleContext& ctx);
bool movement_rule(const RuleContext& ctx);
bool reduction_rule(const RuleContext& ctx);
bool product_rule(const RuleContext& ctx);

void batch_norm_rule(const RuleContext& ctx);

}  // namespace hr::autodiff
