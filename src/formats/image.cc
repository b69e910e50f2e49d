#include "formats/image.h"

#include "base/fail.h"
#include "base/file.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_BMP
#define STBI_ONLY_PNM
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) void()
#include <stb/stb_image.h>
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#define STBIR_ASSERT(condition) void()
#include <stb/stb_image_resize.h>

namespace hr {

Tensor read_image(const std::filesystem::path& path, int64_t height, int64_t width, int64_t channels) {
  const FileBytes file(path);
  int columns = 0, rows = 0, stored = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.bytes().data()),
                            static_cast<int>(std::min<size_t>(file.bytes().size(), INT32_MAX)), &columns,
                            &rows, &stored, static_cast<int>(channels)),
      stbi_image_free);
  if (!pixels)
    fail<InputError>(quote(path.native()),
                     " cannot be read as a PNG, JPEG, BMP or PNM image: ", stbi_failure_reason());
  if (rows == height && columns == width)
    return Tensor::view(DType::kUInt8, {height, width, channels}, pixels.get()).clone();
  Tensor image = Tensor::empty(DType::kUInt8, {height, width, channels});
  if (rows == 0 || columns == 0 ||
      stbir_resize_uint8(pixels.get(), columns, rows, 0, image.mutable_values<uint8_t>().data(),
                         static_cast<int>(width), static_cast<int>(height), 0,
                         static_cast<int>(channels)) == 0)
    fail<InputError>(quote(path.native()), " cannot be resized");
  return image;
}

}  // namespace hr
