// What the rules of convolutions and pools share.
#pragma once

#include <cstdint>

#include "formats/tflite/operator_context.h"
#include "formats/tflite/options.h"
#include "formats/translation/images.h"

namespace hr::tflite {

/// The other padding is VALID. Every table of options that has a padding has it in the same slot.
inline bool has_same_padding(const OperatorContext& ctx) { return ctx.choice(Conv2DOptions::kPadding) == 0; }

/// Options give the height in the slot after the width.
inline Shape height_and_width(const OperatorContext& ctx, int width_slot, int32_t fallback = 0) {
  return {ctx.integer(width_slot + 1, fallback), ctx.integer(width_slot, fallback)};
}

}  // namespace hr::tflite
