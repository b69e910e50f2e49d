#pragma once

#include "ir/program.h"

namespace hr::cpu {

/// Puts nodes in the forms that the fast kernels take. Whether a weight is packed, and how, never
/// depends on the size of the data, so that all plans share one packing.
ir::Program prepare(ir::Program program, int64_t panel_width);

/// Whether the convolution `node` filters each channel of `x` on its own.
bool is_depthwise(const ir::Node& node, const ir::Type& x);

}  // namespace hr::cpu
