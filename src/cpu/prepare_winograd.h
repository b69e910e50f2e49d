// When a 3x3 convolution goes by Winograd's method, in which a tile of m x m results takes (m + 2)^2 products
// for each channel.
#pragma once

#include <cstdint>

#include "ir/program.h"

namespace hr::cpu {

/// What is known of a convolution beyond its node.
struct WinogradContext {
  int64_t channels;
  /// The model can have no other shapes than these.
  bool are_shapes_final;
  bool are_weights_constant;
};

/// 2 or 4, or 0 if the convolution is better done directly.
int64_t choose_winograd_tile(const ir::Node& node, const WinogradContext& context);

}  // namespace hr::cpu
