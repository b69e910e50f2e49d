#include "passes/passes.h"

#include <utility>

#include "base/fail.h"

namespace hr::ir {

static constexpr Pass kStandardPasses[] = {
    {"widen_halves", widen_halves},
    {"recognise_block_weights", recognise_block_weights},
    {"sink_transposes", sink_transposes},
    {"simplify_movement", simplify_movement},
    {"merge_common_subexpressions", merge_common_subexpressions},
    {"recognise_composites", recognise_composites},
    {"fuse_attention", fuse_attention},
    {"fuse_quantisation", fuse_quantisation},
    {"fold_batch_norm", fold_batch_norm},
    {"fuse_epilogues", fuse_epilogues},
};

static constexpr Pass kDifferentiablePasses[] = {
    {"sink_transposes", sink_transposes},
    {"simplify_movement", simplify_movement},
    {"merge_common_subexpressions", merge_common_subexpressions},
    {"recognise_composites", recognise_composites},
};

std::span<const Pass> standard_passes() { return kStandardPasses; }
std::span<const Pass> differentiable_passes() { return kDifferentiablePasses; }

Program run_passes(Program program, std::span<const Pass> passes, bool verify_each) {
  for (const Pass& pass : passes) {
    try {
      program = pass.run(std::move(program));
      if (verify_each || &pass == &passes.back()) verify(program);
    } catch (const Error&) {
      rethrow_at(join("in pass ", pass.name));
    }
  }
  return program;
}

}  // namespace hr::ir
