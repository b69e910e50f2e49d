// Netpbm's binary grey and colour images. stb_image misreads those that are cut off or not of 8 bits.
#pragma once

#include <string_view>

#include "headrace/tensor.h"

namespace hr {

bool is_pnm(std::string_view bytes);
/// Bytes of [height, width, channels], with 1 or 3 channels. Throws InputError.
Tensor decode_pnm(std::string_view bytes, int64_t channels);

}  // namespace hr
