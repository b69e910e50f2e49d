// A camera stores its pixels as the sensor lay, and notes in EXIF how to turn them.
#pragma once

#include <string_view>

#include "headrace/tensor.h"

namespace hr {

/// `image` is [height, width, channels], and `exif` a JPEG file's APP1 segment. One that is damaged turns
/// nothing, as in viewers.
Tensor turned_upright(const Tensor& image, std::string_view exif);

}  // namespace hr
