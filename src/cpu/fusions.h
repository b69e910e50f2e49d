// Rewrites for kernels that only the CPU has.
#pragma once

#include "cpu/prepare.h"

namespace hr::cpu {

/// Whether the product kernel will give this node's sums.
bool is_integer_product(const ir::Program& program, const ir::Node& node);

/// Moves what turns an integer product's sums into floats or bytes into its epilogue. It goes before packing.
ir::Program fuse_rescales(ir::Program program, const NodeFilter& is_own);

/// The same for a kRequantise to bytes, which also lets a depthwise convolution read bytes.
ir::Program fuse_requantising(ir::Program program, const Preparation& how);

/// Joins depthwise convolutions on large images with the packed pointwise ones around them.
ir::Program fuse_bottlenecks(ir::Program program, const NodeFilter& is_own);

}  // namespace hr::cpu
