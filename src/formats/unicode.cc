#include "formats/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "base/fail.h"
#include "base/memory.h"

namespace hr {

std::string decode_text(std::string_view bytes) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const char* encoding = is_utf16 ? "UTF-16" : "UTF-8";
  // Two bytes of UTF-16 become three of UTF-8 at most.
  const size_t capacity = is_utf16 ? bytes.size() / 2 * 3 : bytes.size();
  expect_room(capacity);
  std::string text(capacity, '\0');

  char* input = const_cast<char*>(bytes.data());
  char* output = text.data();
  size_t input_left = bytes.size();
  size_t output_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail<InputError>("this system cannot convert ", encoding, "; save it as UTF-8");
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  text.resize(text.size() - output_left);

  if (text.find('\0') != std::string::npos)
    fail<InputError>("it has NUL bytes, so it is not text or in another encoding; save it as UTF-8");
  if (input_left > 0) {
    const auto line_ends = std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
    fail<InputError>("line ", line_ends + 1, " cannot be read as ", encoding,
                     "; save it as UTF-8, which a spreadsheet calls \"CSV UTF-8\"");
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::string composed(std::string_view text) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   utf8proc_option_t(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) fail<InputError>("the text cannot be normalised: ", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(size)};
}

}  // namespace hr
