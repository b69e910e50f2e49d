// Rewrites for kernels that only the CPU has.
#pragma once

#include "cpu/prepare.h"

namespace hr::cpu {

/// Expands the integer products that no kernel takes, and lets pools and sums read bytes. It goes before
/// packing.
ir::Program prepare_quantised(ir::Program program, const NodeFilter& is_own);

/// Packs the weights in blocks that products and gathers read. It goes before any rewrite of products.
ir::Program prepare_blocks(ir::Program program, const Preparation& how);

/// Moves the gates of squeeze-and-excite from a large image into the packed weights that follow it.
ir::Program fuse_gates(ir::Program program);

/// Joins depthwise convolutions on large images with the packed pointwise ones around them.
ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own);

/// Lets packed convolutions read slices of channels, and write their parts of a concatenation, in place.
ir::Program fuse_channel_moves(ir::Program program, const NodeFilter& is_own);

}  // namespace hr::cpu
