#include "formats/npy_strings.h"

#include <utf8.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/numbers.h"

namespace hr {

bool is_npy_string_type(std::string_view type) {
  return type.size() > 2 && (type[1] == 'U' || type[1] == 'S');
}

static std::string from_utf32(std::string_view bytes, bool is_big_endian) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint32_t)) {
    uint32_t letter = 0;
    std::memcpy(&letter, bytes.data() + at, sizeof(letter));
    try {
      utf8::append(is_big_endian ? __builtin_bswap32(letter) : letter, std::back_inserter(text));
    } catch (const utf8::invalid_code_point&) {
      fail<InputError>("one of its strings is not Unicode");
    }
  }
  return text;
}

Tensor decode_npy_strings(std::string_view type, const Shape& shape, std::string_view elements) {
  const size_t width = parse_number<uint32_t>(type.substr(2)).value_or(0);
  if (width == 0)
    fail<InputError>("its elements have type ", quote(type.substr(0, 32)), ", which has no width");
  const bool is_unicode = type[1] == 'U';
  const size_t bytes = is_unicode ? width * sizeof(uint32_t) : width;
  const int64_t count = Tensor::view(DType::kUInt8, shape, elements.data()).size();
  if (elements.size() / bytes < static_cast<size_t>(count))
    fail<InputError>("it is cut off: it has ", elements.size() / bytes, " of its ",
                     count_of(count, "string"));
  Tensor strings = Tensor::empty(DType::kString, shape);
  for (std::string& text : strings.mutable_values<std::string>()) {
    poll_after(static_cast<int64_t>(bytes));
    const std::string_view stored = elements.substr(0, bytes);
    elements.remove_prefix(bytes);
    text = is_unicode ? from_utf32(stored, type[0] == '>') : stored;
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return strings;
}

Tensor code_points_of(const Tensor& strings) {
  int64_t width = 1;
  for (const std::string& text : strings.values<std::string>()) {
    if (!is_utf8(text) || text.ends_with('\0'))
      fail<InputError>("NumPy's files cannot hold the string ", quote(text.substr(0, 64)),
                       "; print it as JSON");
    width = std::max<int64_t>(width, utf8::distance(text.begin(), text.end()));
  }
  Tensor letters = Tensor::zeros(DType::kUInt32, {strings.size(), width});
  auto row = letters.mutable_values<uint32_t>().begin();
  for (const std::string& text : strings.values<std::string>()) {
    utf8::utf8to32(text.begin(), text.end(), row);
    row += width;
  }
  return letters;
}

}  // namespace hr
