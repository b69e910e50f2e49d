// What the typing rules share. A rule gives a node's type, and checks its operands. Kernels trust whatever
// passes here. What a model can get wrong is an error, and what only Headrace can is an assertion.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fail.h"
#include "ir/program.h"

namespace hr::ir::typing {

/// The types of a node's operands.
class Operands {
 public:
  Operands(const Program& program, const Node& node) : program_(program), node_(node) {}

  size_t size() const { return node_.inputs.size(); }
  const Type& operator[](size_t index) const {
    HR_ASSERT(index < size());
    return program_[node_.inputs[index]].type;
  }
  const Type& back() const { return (*this)[size() - 1]; }

 private:
  const Program& program_;
  const Node& node_;
};

using Rule = Type (*)(const Node& node, const Operands& in);

// Each file has the rules of one group of operations, and gives null for any other.
Rule elementwise_rule(Op op);
Rule movement_rule(Op op);
Rule reduction_rule(Op op);
Rule product_rule(Op op);
Rule training_rule(Op op);

void expect_same_dtype(const Type& a, const Type& b);
void expect_float(const Type& x);
void expect_indices(const Type& indices);
int64_t checked_axis(int64_t axis, const Type& x);

Type transposed(const Type& x, const Axes& order);
/// The result of sliding `window` over the channels-last image `x`.
Type windowed(const Window& window, const Type& x, int64_t channels);

}  // namespace hr::ir::typing
