#include "formats/image.h"

#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "formats/pnm.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) void()
#include <stb/stb_image.h>
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#define STBIR_ASSERT(condition) void()
#include <stb/stb_image_resize.h>

namespace hr {
namespace {

// stb_image would make up the missing rows.
bool is_bmp_cut_off(std::string_view bytes) {
  uint32_t declared_size = 0;
  if (bytes.starts_with("BM") && bytes.size() >= 6) std::memcpy(&declared_size, &bytes[2], 4);
  return declared_size > bytes.size();
}

Tensor decode_image(std::string_view bytes, int64_t channels) {
  if (is_pnm(bytes)) return decode_pnm(bytes, channels);
  if (is_bmp_cut_off(bytes)) fail<InputError>("it is cut off");
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
  int columns = 0, rows = 0, stored = 0;
  // The decoders hold up to four channels of two bytes, twice.
  if (stbi_info_from_memory(data, size, &columns, &rows, &stored) != 0)
    expect_room(16 * std::min<size_t>(std::abs(int64_t{columns} * rows), size_t{1} << 48));
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(data, size, &columns, &rows, &stored, static_cast<int>(channels)),
      stbi_image_free);
  if (!pixels) fail<InputError>(stbi_failure_reason() != nullptr ? stbi_failure_reason() : "it is damaged");
  return Tensor::view(DType::kUInt8, {rows, columns, channels}, pixels.get()).clone();
}

Tensor resized_image(const Tensor& pixels, int64_t height, int64_t width) {
  const Shape& shape = pixels.shape();
  if (shape[0] == height && shape[1] == width) return pixels;
  Tensor image = Tensor::empty(DType::kUInt8, {height, width, shape[2]});
  if (pixels.size() == 0 ||
      stbir_resize_uint8(pixels.values<uint8_t>().data(), static_cast<int>(shape[1]),
                         static_cast<int>(shape[0]), 0, image.mutable_values<uint8_t>().data(),
                         static_cast<int>(width), static_cast<int>(height), 0,
                         static_cast<int>(shape[2])) == 0)
    fail<InputError>("it cannot be resized");
  return image;
}

}  // namespace

Tensor read_image(const std::filesystem::path& path, int64_t height, int64_t width, int64_t channels) {
  const FileBytes file(path);
  try {
    const Tensor pixels = decode_image(file.bytes(), channels);
    file.check_read_whole();
    return resized_image(pixels, height, width);
  } catch (const Error&) {
    rethrow_at(join(quote(path.native()), " cannot be read as a PNG, JPEG, BMP or PNM image"));
  }
}

}  // namespace hr
