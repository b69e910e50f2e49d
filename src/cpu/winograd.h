// Winograd's method for 3x3 convolutions: a tile of m x m results takes (m + 2)^2 products a channel.
#pragma once

#include "ir/program.h"

namespace hr::cpu {

/// 2 or 4; or 0 if the convolution is better done directly.
int64_t choose_winograd_tile(const ir::Node& node, int64_t channels, bool are_shapes_final,
                             bool are_weights_constant);

}  // namespace hr::cpu
