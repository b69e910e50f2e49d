#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>
#include "base/fail.h"

namespace hr {

void append(std::string& text, double number) { text += fmt::format("{:.9g}", number); }

// The length of the UTF-8 character that starts `text`, or 0 if there is none.
static size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3FU);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kSmallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

bool is_utf8(std::string_view text) {
  while (!text.empty() && character_length(text) > 0) text.remove_prefix(character_length(text));
  return text.empty();
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view letter = text.substr(0, character_length(text));
    const bool is_control = letter < " " || (letter >= "\x7F" && letter < "\xC2\xA0");
    result += is_control ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0])) : letter;
    text.remove_prefix(is_control ? 1 : letter.size());
  }
  return result;
}

std::string quote(std::string_view text) { return join("\"", printable(text), "\""); }

std::string quote_all(std::span<const std::string> texts) {
  std::string result;
  for (const std::string& text : texts) result += join(result.empty() ? "" : ", ", quote(text));
  return result;
}

static size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (std::tolower(letter) == std::tolower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string suggest(std::string_view wrong, std::span<const std::string> known) {
  // The work grows with the product of the lengths.
  constexpr size_t kMostCompared = 200;
  const auto distance = [&](std::string_view name) {
    return edit_distance(wrong.substr(0, kMostCompared), name.substr(0, kMostCompared));
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end()) return "";
  const bool is_near = 2 * distance(*nearest) <= std::max(wrong.size(), nearest->size());
  if (is_near) return join("; did you mean ", quote(*nearest), "?");
  constexpr size_t kMostListed = 40;
  return join("; use one of ", quote_all(known.first(std::min(known.size(), kMostListed))),
              known.size() > kMostListed ? join(" and ", known.size() - kMostListed, " more") : "");
}

int64_t parse_size(std::string_view text, std::string_view role) {
  double number = -1;
  const char* end = std::from_chars(text.begin(), text.end(), number).ptr;
  const std::string_view unit(end, text.end());
  const size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(static_cast<char>(unit[0] & ~32));
  if (!(number >= 0) || power > 4 || (unit.size() > 1 && unit.substr(1) != "B" && unit.substr(1) != "iB"))
    fail<InputError>(role, " is ", quote(text), ", but must be a size such as 500M or 8G");
  return static_cast<int64_t>(std::min(std::ldexp(number, 10 * static_cast<int>(power)), 0x1p62));
}

std::string count_of(size_t count, std::string_view noun) {
  return join(count, " ", noun, count == 1 ? "" : "s");
}

double as_written(float number) {
  char text[32] = {};
  std::to_chars(text, text + sizeof(text) - 1, number);
  double wide = 0;
  std::from_chars(text, text + sizeof(text), wide);
  return wide;
}

std::string describe(const TensorSpec& spec) {
  if (spec.is_optional || spec.is_sequence)
    return join(spec.is_optional ? "optional " : "", spec.is_sequence ? "sequence of " : "",
                describe({"", spec.dtype, spec.shape}));
  if (const std::optional<Quantisation>& grid = spec.quantisation) {
    const std::string plain = describe({"", spec.dtype, spec.shape});
    if (grid->scales.size() > 1) return join(plain, ", with a scale for each place on axis ", grid->axis);
    return join(plain, ", scale ", as_written(grid->scales[0]), ", zero point ", grid->zero_points[0]);
  }
  return spec.shape ? join(spec.dtype, " ", *spec.shape) : join(spec.dtype, " of any shape");
}

}  // namespace hr
