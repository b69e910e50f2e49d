#include "formats/image/orientation.h"

#include <algorithm>
#include <cstdint>

#include "base/interrupt.h"

namespace hr {
namespace {

constexpr uint32_t kUpright = 1;

// From 1 to 8. EXIF is a TIFF file, whose first directory has the tag.
uint32_t orientation_in(std::string_view exif) {
  constexpr std::string_view kExifMark("Exif\0\0", 6);
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  if (!exif.starts_with(kExifMark)) return kUpright;
  const std::string_view tiff = exif.substr(kExifMark.size());
  const bool is_big_endian = tiff.starts_with("MM");
  const auto number_at = [&](size_t position, size_t bytes) {
    uint32_t value = 0;
    if (position + bytes > tiff.size()) return value;
    for (size_t i = 0; i < bytes; ++i)
      value = value << 8 | static_cast<uint8_t>(tiff[position + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };

  const size_t directory = number_at(4, 4);
  const size_t entries = number_at(directory, 2);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number_at(entry, 2) != kOrientationTag) continue;
    const uint32_t orientation = number_at(entry + 8, 2);
    return orientation >= 1 && orientation <= 8 ? orientation : kUpright;
  }
  return kUpright;
}

}  // namespace

Tensor turned_upright(const Tensor& image, std::string_view exif) {
  const uint32_t orientation = orientation_in(exif);
  if (orientation == kUpright) return image;
  const bool swaps_axes = orientation >= 5;
  // Of the stored image.
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;

  const int64_t height = image.shape()[0];
  const int64_t width = image.shape()[1];
  const int64_t channels = image.shape()[2];
  Tensor turned = Tensor::empty(DType::kUInt8, swaps_axes ? Shape{width, height, channels} : image.shape());
  const uint8_t* source = image.values<uint8_t>().data();
  uint8_t* target = turned.mutable_values<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const int64_t row = reverses_rows ? height - 1 - y : y;
    for (int64_t x = 0; x < width; ++x) {
      const int64_t column = reverses_columns ? width - 1 - x : x;
      const int64_t place = swaps_axes ? column * height + row : row * width + column;
      std::copy_n(source + (y * width + x) * channels, channels, target + place * channels);
    }
    poll_after(width);
  }
  return turned;
}

}  // namespace hr
