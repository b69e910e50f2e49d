// Rewrites for kernels that only the CPU has.
#pragma once

#include "cpu/prepare.h"

namespace hr::cpu {

/// Expands each Rescale that no kernel can apply, and converts the weights of depthwise convolutions on
/// bytes. It goes before packing.
ir::Program prepare_quantised(ir::Program program, const Simd& simd);

/// Joins depthwise convolutions on large images with the packed pointwise ones around them.
ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own);

}  // namespace hr::cpu
