#pragma once

#include "formats/tflite/call.h"

namespace hr::tflite {

/// TFLite's images are channels-last. The layout pass cancels these transposes.
inline Value channels_first(const Value& x, int64_t rank = 4) {
  Axes order = axis_range(-1, rank - 1);
  order[0] = 0, order[1] = rank - 1;
  return transpose(x, order);
}

inline Value channels_last(const Value& x, int64_t rank = 4) {
  Axes order = axis_range(1, rank + 1);
  order[0] = 0, order[rank - 1] = 1;
  return transpose(x, order);
}

/// Each operator with a window has its padding in the first slot.
inline bool keeps_size(const Call& call) { return call.choice(0) == 0; }

/// Options give the width before the height, from this slot on.
inline Shape height_and_width(const Call& call, int slot, int32_t fallback = 0) {
  return {call.integer(slot + 1, fallback), call.integer(slot, fallback)};
}

}  // namespace hr::tflite
