#include "base/text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/fail.h"

namespace hr {

void append(std::string& text, double number) { text += fmt::format("{:.9g}", number); }

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

// Empty if the text does not start with a valid one.
static std::string_view first_character(std::string_view text) {
  constexpr size_t kLongest = 4;
  const std::string_view head = text.substr(0, kLongest);
  if (utf8::find_invalid(head.begin(), head.end()) == head.begin()) return {};
  auto end = head.begin();
  utf8::unchecked::next(end);
  return {head.begin(), end};
}

// Unicode's C0 and C1 controls, and DEL. UTF-8 sorts as its code points do.
static bool is_control(std::string_view character) {
  return character < " " || (character >= "\x7F" && character < "\xC2\xA0");
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    if (character.empty() || is_control(character)) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    } else {
      result += character;
      text.remove_prefix(character.size());
    }
  }
  return result;
}

std::string quote(std::string_view text) { return join("\"", printable(text), "\""); }

std::string quote_all(std::span<const std::string> texts) {
  std::string result;
  for (const std::string& text : texts) result += join(result.empty() ? "" : ", ", quote(text));
  return result;
}

static bool is_same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

// Levenshtein's, whatever the case of the letters.
static size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0];
    ++row[0];
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (is_same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string suggest(std::string_view wrong, std::span<const std::string> known) {
  // The work grows with the product of the lengths.
  constexpr size_t kMaxCompared = 200;
  const auto distance = [&](std::string_view name) {
    return edit_distance(wrong.substr(0, kMaxCompared), name.substr(0, kMaxCompared));
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end()) return "";
  const bool is_near = 2 * distance(*nearest) <= std::max(wrong.size(), nearest->size());
  if (is_near) return join("; did you mean ", quote(*nearest), "?");
  constexpr size_t kMaxListed = 40;
  if (known.size() <= kMaxListed) return join("; use one of ", quote_all(known));
  return join("; use one of ", quote_all(known.first(kMaxListed)), " and ", known.size() - kMaxListed,
              " more");
}

// The power of 1024 that a unit such as "M", "MB" or "MiB" stands for.
static std::optional<int> power_of_unit(std::string_view unit) {
  if (unit.empty()) return 0;
  const std::string_view suffix = unit.substr(1);
  if (!suffix.empty() && suffix != "B" && suffix != "iB") return std::nullopt;
  const auto prefix = static_cast<char>(std::toupper(static_cast<unsigned char>(unit[0])));
  const size_t power = std::string_view("BKMGT").find(prefix);
  if (power == std::string_view::npos) return std::nullopt;
  return static_cast<int>(power);
}

int64_t parse_size(std::string_view text, std::string_view role) {
  double number = NAN;
  const char* end_of_number = std::from_chars(text.begin(), text.end(), number).ptr;
  const std::optional<int> power = power_of_unit(std::string_view(end_of_number, text.end()));
  if (std::isnan(number) || number < 0 || !power)
    fail<InputError>(role, " is ", quote(text), ", but must be a size such as 500M or 8G");
  constexpr double kLargest = 0x1p62;
  return static_cast<int64_t>(std::min(std::ldexp(number, 10 * *power), kLargest));
}

std::string count_of(size_t count, std::string_view noun) {
  return join(count, " ", noun, count == 1 ? "" : "s");
}

std::string and_others(size_t count) { return count > 1 ? join(" and ", count - 1, " more") : ""; }

double as_written(float number) {
  char text[32] = {};
  std::to_chars(text, text + sizeof(text) - 1, number);
  double wide = 0;
  std::from_chars(text, text + sizeof(text), wide);
  return wide;
}

std::string describe(const TensorSpec& spec) {
  std::string text = spec.shape ? join(spec.dtype, " ", *spec.shape) : join(spec.dtype, " of any shape");
  if (spec.key_dtype)
    text = join(spec.is_sequence ? "maps" : "map", " from ", *spec.key_dtype, " to ", spec.dtype);
  if (spec.is_optional || spec.is_sequence)
    return join(spec.is_optional ? "optional " : "", spec.is_sequence ? "sequence of " : "", text);
  if (!spec.quantisation) return text;
  const auto& [scales, zero_points, axis] = *spec.quantisation;
  if (scales.size() > 1) return join(text, ", with a scale for each place on axis ", axis);
  return join(text, ", scale ", as_written(scales[0]), ", zero point ", zero_points[0]);
}

}  // namespace hr
