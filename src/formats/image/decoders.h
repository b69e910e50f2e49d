// The image formats. Each decoder gives uint8 RGB of shape [height, width, 3], and throws InputError.
#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/tensor.h"

namespace hr {

inline constexpr int64_t kRgbChannels = 3;
/// Keeps the arithmetic on an image's sizes from overflowing.
inline constexpr int64_t kLongestImageSide = 1 << 24;

/// A sample from 0 to `white`, as the nearest of 0 to 255.
constexpr uint8_t scale_to_byte(uint64_t sample, uint64_t white) {
  return static_cast<uint8_t>((sample * UINT8_MAX + white / 2) / white);
}

Tensor decode_png(std::string_view bytes);
Tensor decode_jpeg(std::string_view bytes);
/// Uncompressed, with 1 to 32 bits for a pixel.
Tensor decode_bmp(std::string_view bytes);
/// Netpbm's binary grey (P5) and colour (P6) images.
Tensor decode_pnm(std::string_view bytes);

}  // namespace hr
