// Reverse-mode differentiation, as further nodes of the same program.
#pragma once

#include "ir/builder.h"

namespace hr::autodiff {

/// The gradient of the scalar `loss` with respect to each of `weights`, or no value where none arrives.
/// Products must have no epilogue but a bias. A new node has the origin of the one whose gradient it helps to
/// make.
ir::Values differentiate(ir::Builder& b, ir::Value loss, const ir::Values& weights);

/// The first node that keeps a gradient from `weight`, or no value if `loss` does not depend on it at all.
ir::Value find_obstacle(const ir::Program& program, ir::Value loss, ir::Value weight);

/// [2, columns]: the sums of `x`, and of `x` * (`y` - `centre`).
ir::Value column_sums(ir::Builder& b, ir::Value x, ir::Value y, ir::Value centre = {});

struct Moments {
  ir::Value mean;
  ir::Value variance;
};
/// The mean and the biased variance of each column, which is the last axis.
Moments moments_of(ir::Builder& b, ir::Value x);
/// Spells each kBatchNorm out, so that its arithmetic fuses with what follows.
ir::Program expand_batch_norms(ir::Program program);

}  // namespace hr::autodiff
