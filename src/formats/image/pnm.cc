#include <algorithm>
#include <span>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "formats/image/decoders.h"

namespace hr {
namespace {

// Takes a number off the front of `rest`, with the blanks and comments before it and the one blank after it.
int64_t take_pnm_number(std::string_view& rest, int64_t most) {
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
  skip_to(digits.size());
  if (!rest.starts_with('#')) skip_to(1);
  return number;
}

// Samples have one byte, or two with the high one first if white is above 255.
uint8_t pnm_sample(std::string_view samples, int64_t index, int64_t white) {
  const auto byte_at = [&](int64_t offset) { return static_cast<uint8_t>(samples[offset]); };
  if (white == UINT8_MAX) return byte_at(index);
  const int64_t sample =
      white < UINT8_MAX ? byte_at(index) : byte_at(2 * index) << 8 | byte_at(2 * index + 1);
  return scale_to_byte(std::min(sample, white), white);
}

}  // namespace

Tensor decode_pnm(std::string_view bytes) {
  const bool is_grey = bytes.starts_with("P5");
  std::string_view rest = bytes.substr(2);
  const int64_t width = take_pnm_number(rest, kLongestImageSide);
  const int64_t height = take_pnm_number(rest, kLongestImageSide);
  const int64_t white = take_pnm_number(rest, UINT16_MAX);
  const int64_t sample_count = height * width * (is_grey ? 1 : kRgbChannels);
  const int64_t sample_size = white > UINT8_MAX ? 2 : 1;
  if (std::ssize(rest) < sample_count * sample_size) fail<InputError>("it is cut off");

  Tensor image = Tensor::empty(DType::kUInt8, {height, width, kRgbChannels});
  const std::span<uint8_t> rgb = image.mutable_values<uint8_t>();
  for (int64_t i = 0; i < std::ssize(rgb); ++i) {
    rgb[i] = pnm_sample(rest, is_grey ? i / kRgbChannels : i, white);
    poll_at(i);
  }
  return image;
}

}  // namespace hr
