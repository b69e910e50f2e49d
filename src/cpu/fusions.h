// Rewrites for kernels that only the CPU has.
#pragma once

#include "cpu/prepare.h"

namespace hr::cpu {

/// Expands the integer products that no kernel takes, and lets pools and sums read bytes. It goes before
/// packing.
ir::Program prepare_quantised(ir::Program program, const NodeFilter& is_own);

/// Joins depthwise convolutions on large images with the packed pointwise ones around them.
ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own);

}  // namespace hr::cpu
