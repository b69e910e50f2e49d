// What the typing rules share. A rule gives a node's type, and checks its operands. Kernels trust whatever
// passes here. What a model can get wrong is an error, and what only Headrace can is an assertion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/fail.h"
#include "ir/program.h"

namespace hr::ir::typing {

/// The types of a node's operands.
class Operands {
 public:
  Operands(const Program& program, const Node& node) : program_(program), values_(node.inputs) {}

  size_t size() const { return values_.size(); }
  const Type& operator[](size_t index) const {
    HR_ASSERT(index < size());
    return index == 0 && first_ != nullptr ? *first_ : program_[values_[index]].type;
  }
  const Type& back() const { return (*this)[size() - 1]; }

  /// For a part of a fused node: `count` operands, which are `first` and then those from `second` on.
  Operands part(const Type& first, size_t second, size_t count) const {
    HR_ASSERT(second - 1 + count <= size());
    Operands part = *this;
    part.values_ = values_.subspan(second - 1, count);
    part.first_ = &first;
    return part;
  }

 private:
  const Program& program_;
  std::span<const Value> values_;
  const Type* first_ = nullptr;
};

using Rule = Type (*)(const Node& node, const Operands& in);

// Each file has the rules of one group of operations, and gives null for any other.
Rule elementwise_rule(Op op);
Rule movement_rule(Op op);
Rule reduction_rule(Op op);
Rule product_rule(Op op);
Rule training_rule(Op op);
Rule tabular_rule(Op op);

void expect_same_dtype(const Type& a, const Type& b);
void expect_float(const Type& x);
void expect_indices(const Type& indices);
int64_t checked_axis(int64_t axis, const Type& x);

Type transposed(const Type& x, const Axes& order);
/// The result of sliding `window` over the channels-last image `x`.
Type windowed(const Window& window, const Type& x, int64_t channels);

}  // namespace hr::ir::typing
