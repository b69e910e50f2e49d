// The order of a training step, which decides its memory. These come after all passes, which would undo them.
#pragma once

#include "ir/program.h"

namespace hr::autodiff {

/// The first output is the loss, and what it needs is the forward pass. Values that are quick to make from
/// those that are kept anyway are made again in the backward pass. With several `segments`, so is everything
/// but what crosses their borders.
ir::Program with_recomputation(const ir::Program& program, int segments);

/// Moves each kUpdate to just after the last reader of its weight, so that its gradient is short-lived.
ir::Program with_early_updates(ir::Program program);

}  // namespace hr::autodiff
