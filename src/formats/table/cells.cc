#include "formats/table/cells.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <string>

#include "base/numbers.h"
#include "base/text.h"

namespace hr {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kMinusSign = "\u2212";
constexpr size_t kDigitsInGroup = 3;

std::optional<double> finite_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const std::optional<double> number = parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// The sign and the digits alone, if `mark` stands between their groups of three.
std::optional<std::string> without_thousands_marks(std::string_view whole, std::string_view mark) {
  const size_t first_digit = whole.starts_with('-') || whole.starts_with('+') ? 1 : 0;
  const size_t first_mark = whole.find_first_not_of(kDigits, first_digit);
  if (first_mark == std::string_view::npos) return std::nullopt;
  const size_t leading_digits = first_mark - first_digit;
  if (leading_digits == 0 || leading_digits > kDigitsInGroup || whole[first_digit] == '0')
    return std::nullopt;

  std::string digits(whole.substr(0, first_mark));
  std::string_view groups = whole.substr(first_mark);
  while (!groups.empty()) {
    if (!groups.starts_with(mark) || groups.size() < mark.size() + kDigitsInGroup) return std::nullopt;
    digits += groups.substr(mark.size(), kDigitsInGroup);
    groups.remove_prefix(mark.size() + kDigitsInGroup);
  }
  if (digits.find_first_not_of(kDigits, first_digit) != std::string::npos) return std::nullopt;
  return digits;
}

std::optional<double> number_with_decimal_mark(std::string_view cell, char mark) {
  const size_t at = std::min(cell.find(mark), cell.size());
  const std::string_view whole = cell.substr(0, at);
  const std::string fraction = at < cell.size() ? join(".", cell.substr(at + 1)) : "";
  const char other = other_mark(mark);
  // Spaces and apostrophes come in several kinds.
  const std::string_view thousands_marks[] = {{&other, 1}, " ", "\u00A0", "\u202F", "'", "\u2019"};
  for (const std::string_view thousands_mark : thousands_marks) {
    if (const std::optional<std::string> digits = without_thousands_marks(whole, thousands_mark))
      return finite_number(*digits + fraction);
  }
  if (whole.find(other) != std::string_view::npos) return std::nullopt;
  return finite_number(join(whole, fraction));
}

bool equals_ignoring_case(std::string_view cell, std::string_view word) {
  return cell.size() == word.size() && strncasecmp(cell.data(), word.data(), word.size()) == 0;
}

bool is_any_word_of(std::string_view cell, std::span<const std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return equals_ignoring_case(cell, word); });
}

}  // namespace

std::optional<double> parse_cell_number(std::string_view cell) {
  if (const std::optional<double> plain = finite_number(cell)) return plain;
  if (cell.starts_with(kMinusSign)) return parse_cell_number(join("-", cell.substr(kMinusSign.size())));
  if (const std::optional<double> with_comma = number_with_decimal_mark(cell, ',')) return with_comma;
  return number_with_decimal_mark(cell, '.');
}

bool is_number_cell(std::string_view cell) { return parse_cell_number(cell).has_value(); }

std::optional<char> ambiguous_mark(std::string_view cell) {
  if (cell.starts_with(kMinusSign)) cell.remove_prefix(kMinusSign.size());
  constexpr std::string_view kShortest = "1,000";
  constexpr std::string_view kLongest = "-999,000";
  if (cell.size() < kShortest.size() || cell.size() > kLongest.size()) return std::nullopt;
  const char mark = cell[cell.size() - kDigitsInGroup - 1];
  if (mark != '.' && mark != ',') return std::nullopt;
  if (!without_thousands_marks(cell, {&mark, 1})) return std::nullopt;
  return mark;
}

bool is_missing_value(std::string_view cell) {
  constexpr std::string_view kWords[] = {"na",   "n/a",  "n.a.",     "<na>",      "nan",     "-nan",
                                         "null", "none", "nil",      "\\n",       "nd",      "missing",
                                         "inf",  "-inf", "infinity", "-infinity", "unknown", "#n/a"};
  const bool is_only_punctuation = cell.find_first_not_of("-?.*_") == std::string_view::npos;
  const bool is_spreadsheet_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  return is_only_punctuation || is_spreadsheet_error || is_any_word_of(cell, kWords);
}

bool is_unit(std::string_view cell) {
  constexpr std::string_view kUnits[] = {
      "%",   "$",   "€",  "£",  "usd", "eur", "gbp", "nm",  "µm",  "um",  "mm",   "cm",    "m",    "km",
      "in",  "ft",  "m2", "m²", "m3",  "m³",  "ml",  "l",   "mg",  "g",   "kg",   "lb",    "ms",   "s",
      "sec", "min", "h",  "hz", "mv",  "v",   "w",   "kw",  "kwh", "pa",  "kpa",  "hpa",   "bar",  "psi",
      "ppm", "rpm", "db", "°",  "°c",  "°f",  "k",   "deg", "rad", "mph", "days", "years", "unit", "units"};
  // The mg of mg/dl.
  const std::string_view numerator = cell.substr(0, cell.find('/'));
  const bool is_bracketed = cell.starts_with('(') || cell.starts_with('[');
  return is_bracketed || is_any_word_of(numerator, kUnits);
}

bool is_label_name(std::string_view cell) { return equals_ignoring_case(cell, "label"); }

}  // namespace hr
