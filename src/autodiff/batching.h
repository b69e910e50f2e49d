#pragma once

#include "ir/program.h"

namespace hr::autodiff {

/// The program for `copies` samples at once. Its first `data_inputs` inputs are joined along axis 0, and each
/// output gains a first axis. Batch norms see all the samples.
ir::Program batched(const ir::Program& program, int64_t data_inputs, int64_t copies);

}  // namespace hr::autodiff
