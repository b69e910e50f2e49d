#pragma once

#include "base/trace.h"
#include "lower/driver/stage.h"
#include "plan/plan.h"

namespace hr {

/// What compiling makes and the caches keep.
struct CompiledStage {
  Plan plan;
  lower::Exit exit;
  /// Whether it draws random numbers, from the seed that follows its inputs.
  bool is_random = false;
  /// The size of the constants that only this plan holds.
  int64_t own_bytes = 0;
  /// Its first output is a loss, and the steps that this does not need are the backward pass.
  bool has_gradients = false;
  trace::Handle handle = {};
};

/// Whether its plan alone makes all the outputs of its block, so that no other stage follows.
inline bool is_whole(const CompiledStage& stage) {
  return !stage.exit.next && stage.exit.carried.size() == stage.plan.program.outputs.size();
}

}  // namespace hr
