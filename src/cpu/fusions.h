// Rewrites for kernels that only the CPU has.
#pragma once

#include "plan/backend.h"

namespace hr::cpu {

/// Moves what turns an integer product's sums into floats or bytes into its epilogue. It goes before packing.
ir::Program fuse_rescales(ir::Program program, const NodeFilter& is_own);

/// Joins depthwise convolutions on large images with the packed pointwise ones around them.
ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own);

}  // namespace hr::cpu
