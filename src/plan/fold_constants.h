#pragma once

#include "plan/plan.h"
#include "plan/weight_store.h"

namespace hr {

struct Folded {
  ir::Program program;
  /// Bytes added to the store, apart from weights and their packings: roughly what only this plan needs.
  int64_t own_bytes = 0;
};

/// Replaces all that depends on no input by constants in `store`, and drops dead nodes. Only what the
/// store lacks is computed, so weights are read and packed once however many shapes follow.
Folded fold_constants(ir::Program program, WeightStore& store, const Backend& backend, Threads threads,
                      const Labels& labels);

}  // namespace hr
