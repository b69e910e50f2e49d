#include "formats/pnm.h"

#include <algorithm>

#include "base/fail.h"
#include "base/numbers.h"

namespace hr {

// Takes it off the front, with the blanks and comments before it and the one blank after it.
static int64_t take_header_number(std::string_view& rest, int64_t most) {
  const auto skip_to = [&](size_t place) { rest.remove_prefix(std::min(place, rest.size())); };
  constexpr std::string_view kBlanks = " \t\r\n\v\f";
  skip_to(rest.find_first_not_of(kBlanks));
  while (rest.starts_with('#')) {
    skip_to(rest.find_first_of("\r\n"));
    skip_to(rest.find_first_not_of(kBlanks));
  }
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  const int64_t number = parse_number<int64_t>(digits).value_or(0);
  if (number < 1 || number > most) fail<InputError>("its header is damaged");
  skip_to(rest.substr(digits.size()).starts_with('#') ? digits.size() : digits.size() + 1);
  return number;
}

bool is_pnm(std::string_view bytes) { return bytes.starts_with("P5") || bytes.starts_with("P6"); }

Tensor decode_pnm(std::string_view bytes, int64_t channels) {
  const int64_t stored_channels = bytes[1] == '5' ? 1 : 3;
  std::string_view rest = bytes.substr(2);
  const int64_t width = take_header_number(rest, 1 << 24);
  const int64_t height = take_header_number(rest, 1 << 24);
  const int64_t white = take_header_number(rest, UINT16_MAX);
  const int64_t sample_size = white > UINT8_MAX ? 2 : 1;
  if (std::ssize(rest) < height * width * stored_channels * sample_size) fail<InputError>("it is cut off");

  const auto level = [&](int64_t pixel, int64_t channel) {
    const int64_t at = (pixel * stored_channels + channel % stored_channels) * sample_size;
    int64_t sample = static_cast<uint8_t>(rest[at]);
    if (sample_size == 2) sample = sample << 8 | static_cast<uint8_t>(rest[at + 1]);
    return white == UINT8_MAX ? sample : (std::min(sample, white) * UINT8_MAX + white / 2) / white;
  };
  Tensor image = Tensor::empty(DType::kUInt8, {height, width, channels});
  const std::span<uint8_t> out = image.mutable_values<uint8_t>();
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    if (channels == 1) {
      // The weights of BT.601, as for the other formats.
      out[pixel] =
          static_cast<uint8_t>((77 * level(pixel, 0) + 150 * level(pixel, 1) + 29 * level(pixel, 2)) >> 8);
      continue;
    }
    for (int64_t channel = 0; channel < channels; ++channel)
      out[pixel * channels + channel] = static_cast<uint8_t>(level(pixel, channel));
  }
  return image;
}

}  // namespace hr
