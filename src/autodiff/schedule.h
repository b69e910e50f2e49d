// The order of a training step, which decides its memory. These come after all passes, which would undo them.
#pragma once

#include "ir/program.h"

namespace hr::autodiff {

/// The first output is the loss, and what it needs is the forward pass. Values that are cheap to make from
/// those that are kept anyway are recomputed in the backward pass. With several `segments`, so is everything
/// but what crosses their borders, which is known as gradient checkpointing.
ir::Program with_recomputation(const ir::Program& program, int segments);

/// Moves each kColumnSums to just after its operands, which are then still in the cache, and each kUpdate to
/// as soon as its operands and the readers of its weight allow.
ir::Program with_early_updates(ir::Program program);

}  // namespace hr::autodiff
