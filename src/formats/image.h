// Reading image files.
#pragma once

#include <cstdint>
#include <filesystem>

#include "headrace/tensor.h"

namespace hr {

/// A PNG, JPEG, BMP or PNM file, stretched to [height, width, channels] bytes. `channels` is 1 for grey or 3
/// for RGB. Transparency is dropped, and a photograph is turned upright. Throws FileError or InputError.
Tensor read_image(const std::filesystem::path& path, int64_t height, int64_t width, int64_t channels);

}  // namespace hr
