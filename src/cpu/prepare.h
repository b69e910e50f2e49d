// The CPU's own rewrites, which put nodes in the forms that the fast kernels take.
#pragma once

#include <cstdint>

#include "cpu/simd/simd.h"
#include "ir/builder.h"
#include "plan/backend.h"

namespace hr::cpu {

struct Preparation {
  const Simd& simd;
  /// Whether the CPU will run this node.
  const NodeFilter& is_own;
  bool are_shapes_final, uses_bf16;
};

/// Whether a weight is packed, and how, never depends on sizes that can change, so all plans share one
/// packing.
ir::Program prepare(ir::Program program, const Preparation& how);

/// Whether the convolution `node` filters each channel of `x` on its own, in a way that the depthwise kernel
/// takes.
bool is_depthwise(const ir::Node& node, const ir::Type& x);
/// Whether the grouped kernel takes it, because a vector holds one or more of its groups.
bool has_narrow_groups(const ir::Node& node, const ir::Type& x, const Simd& simd);

}  // namespace hr::cpu
