#include "serve/exchange/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>
#include <new>

#include "serve/exchange/messages.h"

namespace hr::serve {

std::string inflate_body(std::string_view body, std::string_view encoding,
                         const std::function<void(size_t total, size_t more)>& on_growth) {
  if (equals_ignoring_case(encoding, "identity")) return std::string(body);
  const bool is_gzip = equals_ignoring_case(encoding, "gzip");
  if (!is_gzip && !equals_ignoring_case(encoding, "deflate"))
    refuse(Status::kUnknownEncoding, "the request's encoding is ", quote(encoding), "; use gzip or deflate");

  constexpr int kGzipWrapper = 16;
  z_stream stream = {.next_in = reinterpret_cast<const Bytef*>(body.data()),
                     .avail_in = static_cast<uInt>(body.size())};
  if (inflateInit2(&stream, MAX_WBITS + (is_gzip ? kGzipWrapper : 0)) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);

  std::string inflated;
  std::array<char, 32 << 10> piece;
  int outcome = Z_OK;
  while (outcome == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    outcome = inflate(&stream, Z_NO_FLUSH);
    const size_t size = piece.size() - stream.avail_out;
    on_growth(inflated.size() + size, size);
    inflated.append(piece.data(), size);
  }
  if (outcome != Z_STREAM_END || stream.avail_in > 0)
    refuse(Status::kBadRequest, "the request's body is not one whole stream of ", encoding);
  return inflated;
}

}  // namespace hr::serve
