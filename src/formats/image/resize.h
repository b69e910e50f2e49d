#pragma once

#include <cstdint>

#include "headrace/tensor.h"

namespace hr {

/// Stretches a uint8 image of shape [rows, columns, channels]. The filter is bilinear with antialiasing, as
/// in Pillow and torchvision, with which most pretrained models were trained.
Tensor resize_image(const Tensor& image, int64_t height, int64_t width);

}  // namespace hr
