#include "formats/image.h"

#include <span>
#include <string_view>

#include "base/fail.h"
#include "base/file.h"
#include "formats/image/decoders.h"
#include "formats/image/resize.h"

namespace hr {
namespace {

// By its contents, since datasets are full of PNG files that are named .jpg.
Tensor decode_image(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes);
  if (bytes.starts_with("BM")) return decode_bmp(bytes);
  if (bytes.starts_with("P5") || bytes.starts_with("P6")) return decode_pnm(bytes);
  if (bytes.empty()) fail<InputError>("it is empty; replace or remove it");
  fail<InputError>("it starts with ", quote(bytes.substr(0, 16)),
                   "; convert it to one of these, or remove it");
}

Tensor rgb_to_grey(const Tensor& image) {
  // The weights of BT.601, in 256ths.
  constexpr int kRed = 77;
  constexpr int kGreen = 150;
  constexpr int kBlue = 29;
  Tensor result = Tensor::empty(DType::kUInt8, {image.shape()[0], image.shape()[1], 1});
  const uint8_t* rgb = image.values<uint8_t>().data();
  for (uint8_t& grey : result.mutable_values<uint8_t>()) {
    grey = static_cast<uint8_t>((kRed * rgb[0] + kGreen * rgb[1] + kBlue * rgb[2]) / 256);
    rgb += kRgbChannels;
  }
  return result;
}

}  // namespace

Tensor read_image(const std::filesystem::path& path, int64_t height, int64_t width, int64_t channels) {
  const FileBytes file(path);
  try {
    const Tensor rgb = decode_image(file.bytes());
    file.check_read_whole();
    return resize_image(channels == 1 ? rgb_to_grey(rgb) : rgb, height, width);
  } catch (const Error&) {
    rethrow_at(join(quote(path.native()), " cannot be read as a PNG, JPEG, BMP or PNM image"));
  }
}

}  // namespace hr
