#include "passes/passes.h"

#include "base/fail.h"

namespace hr::ir {

std::span<const Pass> standard_passes() {
  static constexpr Pass kPasses[] = {
      {"widen_halves", widen_halves},
      {"sink_transposes", sink_transposes},
      {"simplify_movement", simplify_movement},
      {"merge_common_subexpressions", merge_common_subexpressions},
      {"recognise_composites", recognise_composites},
      {"fuse_attention", fuse_attention},
      {"fold_batch_norm", fold_batch_norm},
      {"fuse_epilogues", fuse_epilogues},

  };
  return kPasses;
}

std::span<const Pass> differentiable_passes() { return standard_passes().subspan(1, 4); }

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
