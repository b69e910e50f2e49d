// A BMP file is a header and raw rows of pixels. The libraries that read all its usual kinds are whole
// graphics toolkits, and libjpeg-turbo's reader refuses the headers that current editors write.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/shape.h"
#include "formats/image/decoders.h"

namespace hr {
namespace {

struct BmpHeader {
  int64_t width = 0;
  int64_t height = 0;
  bool is_top_down = false;
  int64_t bits_per_pixel = 0;
  /// The bits of red, green and blue in a pixel, or in an entry of the palette.
  std::array<uint32_t, kRgbChannels> masks = {0xFF0000, 0x00FF00, 0x0000FF};
  size_t palette_offset = 0;
  size_t palette_entry_size = 4;
  size_t pixels_offset = 0;
};

// A little-endian number of up to four bytes.
uint32_t bmp_number(std::string_view bytes, size_t offset, size_t size) {
  if (offset + size > bytes.size()) fail<InputError>("it is cut off");
  uint32_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), size, offset);
  return number;
}

// BITMAPCOREHEADER, from OS/2.
void read_core_header(std::string_view info, BmpHeader& header) {
  header.width = bmp_number(info, /*offset=*/4, /*size=*/2);
  header.height = bmp_number(info, /*offset=*/6, /*size=*/2);
  header.bits_per_pixel = bmp_number(info, /*offset=*/10, /*size=*/2);
  header.palette_entry_size = 3;
}

// BITMAPINFOHEADER, with which all later versions begin.
void read_info_header(std::string_view info, BmpHeader& header) {
  constexpr uint32_t kUncompressed = 0;
  constexpr uint32_t kBitFields = 3;
  constexpr size_t kMasksOffset = 40;
  header.width = static_cast<int32_t>(bmp_number(info, /*offset=*/4, /*size=*/4));
  const int64_t signed_height = static_cast<int32_t>(bmp_number(info, /*offset=*/8, /*size=*/4));
  header.height = std::abs(signed_height);
  header.is_top_down = signed_height < 0;
  header.bits_per_pixel = bmp_number(info, /*offset=*/14, /*size=*/2);
  const uint32_t compression = bmp_number(info, /*offset=*/16, /*size=*/4);
  if (compression == kBitFields && header.bits_per_pixel >= 16) {
    for (size_t i = 0; i < header.masks.size(); ++i)
      header.masks[i] = bmp_number(info, kMasksOffset + 4 * i, 4);
  } else if (compression != kUncompressed) {
    fail<InputError>("it is a compressed BMP file; save it without compression, or as PNG");
  } else if (header.bits_per_pixel == 16) {
    header.masks = {0x7C00, 0x03E0, 0x001F};
  }
}

BmpHeader read_bmp_header(std::string_view bytes) {
  constexpr size_t kFileHeaderSize = 14;
  constexpr size_t kCoreHeaderSize = 12;
  constexpr size_t kInfoHeaderSize = 40;
  BmpHeader header;
  header.pixels_offset = bmp_number(bytes, /*offset=*/10, /*size=*/4);
  const size_t header_size = bmp_number(bytes, kFileHeaderSize, /*size=*/4);
  header.palette_offset = kFileHeaderSize + header_size;
  if (header_size == kCoreHeaderSize) read_core_header(bytes.substr(kFileHeaderSize), header);
  if (header_size >= kInfoHeaderSize) read_info_header(bytes.substr(kFileHeaderSize), header);

  constexpr int64_t kDepths[] = {1, 4, 8, 16, 24, 32};
  const bool has_sound_size = std::min(header.width, header.height) >= 1 &&
                              std::max(header.width, header.height) <= kLongestImageSide;
  const bool has_known_depth = std::ranges::count(kDepths, header.bits_per_pixel) > 0;
  const bool has_all_colours = std::ranges::count(header.masks, 0U) == 0;
  if (!has_sound_size || !has_known_depth || !has_all_colours || header.pixels_offset < header.palette_offset)
    fail<InputError>("its header is damaged");
  return header;
}

// The colour of pixel `x`, in the form that the header's masks describe.
uint32_t bmp_colour(std::string_view bytes, const BmpHeader& header, size_t row_offset, int64_t x) {
  const int64_t bits = header.bits_per_pixel;
  const size_t offset = row_offset + x * bits / 8;
  if (bits > 8) return bmp_number(bytes, offset, bits / 8);
  // The leftmost pixel is in the highest bits of its byte.
  const int64_t shift = 8 - bits - x * bits % 8;
  const size_t index = (bmp_number(bytes, offset, 1) >> shift) & ((1U << bits) - 1);
  const size_t entry = header.palette_offset + index * header.palette_entry_size;
  if (entry + header.palette_entry_size > header.pixels_offset)
    fail<InputError>("it is damaged (a pixel's colour is not in the palette)");
  return bmp_number(bytes, entry, kRgbChannels);
}

uint8_t bmp_channel(uint32_t colour, uint32_t mask) {
  const int shift = std::countr_zero(mask);
  const uint32_t sample = (colour & mask) >> shift;
  const uint32_t white = mask >> shift;
  return white == UINT8_MAX ? static_cast<uint8_t>(sample) : scale_to_byte(sample, white);
}

}  // namespace

Tensor decode_bmp(std::string_view bytes) {
  const BmpHeader header = read_bmp_header(bytes);
  const size_t row_size = ceil_div(header.width * header.bits_per_pixel, 8);
  const size_t row_stride = round_up(static_cast<int64_t>(row_size), 4);
  if (header.pixels_offset + (header.height - 1) * row_stride + row_size > bytes.size())
    fail<InputError>("it is cut off");

  Tensor image = Tensor::empty(DType::kUInt8, {header.height, header.width, kRgbChannels});
  uint8_t* rgb = image.mutable_values<uint8_t>().data();
  for (int64_t y = 0; y < header.height; ++y) {
    const int64_t stored_row = header.is_top_down ? y : header.height - 1 - y;
    for (int64_t x = 0; x < header.width; ++x) {
      const uint32_t colour = bmp_colour(bytes, header, header.pixels_offset + stored_row * row_stride, x);
      for (int64_t channel = 0; channel < kRgbChannels; ++channel)
        rgb[channel] = bmp_channel(colour, header.masks[channel]);
      rgb += kRgbChannels;
    }
    poll_after(header.width);
  }
  return image;
}

}  // namespace hr
