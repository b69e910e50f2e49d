#include <spng.h>

#include <memory>
#include <new>

#include "base/fail.h"
#include "formats/image/decoders.h"

namespace hr {
namespace {

// Comments and colour profiles are compressed, so they could unpack without measure.
constexpr size_t kMaxPngMetadataBytes = 64 << 20;

void check_spng(int status) {
  if (status == SPNG_OK) return;
  if (status == SPNG_IO_EOF) fail<InputError>("it is cut off");
  fail<InputError>("it is damaged (", spng_strerror(status), ")");
}

}  // namespace

Tensor decode_png(std::string_view bytes) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> decoder(spng_ctx_new(0), spng_ctx_free);
  if (!decoder) throw std::bad_alloc();
  check_spng(spng_set_image_limits(decoder.get(), kLongestImageSide, kLongestImageSide));
  check_spng(spng_set_chunk_limits(decoder.get(), kMaxPngMetadataBytes, kMaxPngMetadataBytes));
  check_spng(spng_set_png_buffer(decoder.get(), bytes.data(), bytes.size()));
  spng_ihdr header = {};
  check_spng(spng_get_ihdr(decoder.get(), &header));
  Tensor image = Tensor::empty(DType::kUInt8, {header.height, header.width, kRgbChannels});
  check_spng(spng_decode_image(decoder.get(), image.mutable_data(), image.byte_size(), SPNG_FMT_RGB8, 0));
  // The checksum of the last pixels comes after them.
  check_spng(spng_decode_chunks(decoder.get()));
  return image;
}

}  // namespace hr
