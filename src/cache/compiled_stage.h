#pragma once

#include "base/trace.h"
#include "lower/driver/stage.h"
#include "plan/plan.h"

namespace hr {

/// What compiling makes and the caches keep.
struct CompiledStage {
  Plan plan;
  lower::Exit exit;
  /// It reads the entropy, which follows its inputs.
  bool draws = false;
  /// The constants that only this plan holds.
  int64_t own_bytes = 0;
  /// Its first output is a loss, and the steps that this does not need are the backward pass.
  bool has_gradients = false;
  trace::Handle handle = {};
};

/// Whether the plan's outputs are all of its block's.
inline bool is_whole(const CompiledStage& stage) {
  return !stage.exit.next && stage.exit.carried.size() == stage.plan.program.outputs.size();
}

}  // namespace hr
