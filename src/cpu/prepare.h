#pragma once

#include "cpu/simd.h"
#include "ir/builder.h"
#include "plan/backend.h"

namespace hr::cpu {

struct Preparation {
  const Simd& simd;
  const NodeFilter& is_own;
  bool are_shapes_final, uses_bf16;
};

/// Puts nodes in the forms that the fast kernels take. Whether a weight is packed, and how, never
/// depends on sizes that can change, so that all plans share one packing.
ir::Program prepare(ir::Program program, const Preparation& how);

/// Whether the convolution `node` filters each channel of `x` on its own, in a way that the depthwise kernel
/// takes.
bool is_depthwise(const ir::Node& node, const ir::Type& x);

/// Joins neighbours along `axis` into words, with zeros after each of `groups` that does not fill its last.
ir::Value as_words(ir::Builder& b, ir::Value x, int64_t axis, int64_t groups);

}  // namespace hr::cpu
