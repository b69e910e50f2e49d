#include "formats/table_cells.h"

#include <strings.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/numbers.h"

namespace hr {
namespace {

constexpr std::string_view kDigits = "0123456789", kMinusSign = "\u2212";

// What a table's numbers show about a point or a comma.
struct MarkUses {
  bool is_decimal = false, marks_thousands = false;
};

char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

std::optional<double> finite_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const std::optional<double> number = parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// The digits alone, if `mark` stands between their groups of three.
std::optional<std::string> without_thousands_marks(std::string_view whole, std::string_view mark) {
  const size_t sign = whole.starts_with('-') || whole.starts_with('+') ? 1 : 0;
  const size_t first = whole.find_first_not_of(kDigits, sign);
  if (first == std::string_view::npos || first == sign || first > sign + 3 || whole[sign] == '0')
    return std::nullopt;
  std::string digits(whole.substr(0, first));
  for (whole.remove_prefix(first); !whole.empty(); whole.remove_prefix(mark.size() + 3)) {
    if (!whole.starts_with(mark) || whole.size() < mark.size() + 3) return std::nullopt;
    digits += whole.substr(mark.size(), 3);
  }
  if (digits.find_first_not_of(kDigits, sign) != std::string::npos) return std::nullopt;
  return digits;
}

std::optional<double> number_with_decimal_mark(std::string_view cell, char mark) {
  const size_t at = std::min(cell.find(mark), cell.size());
  const std::string_view whole = cell.substr(0, at);
  const std::string fraction = at < cell.size() ? join(".", cell.substr(at + 1)) : "";
  const char other = other_mark(mark);
  // Spaces and apostrophes come in several kinds.
  const std::string_view group_marks[] = {{&other, 1}, " ", "\u00A0", "\u202F", "'", "\u2019"};
  for (const std::string_view group_mark : group_marks) {
    if (const std::optional<std::string> digits = without_thousands_marks(whole, group_mark))
      return finite_number(*digits + fraction);
  }
  if (whole.find(other) != std::string_view::npos) return std::nullopt;
  return finite_number(join(whole, fraction));
}

// The point or comma of a number that reads both ways, or else 0.
char ambiguous_mark(std::string_view cell) {
  if (cell.starts_with(kMinusSign)) cell.remove_prefix(kMinusSign.size());
  if (cell.size() < 5 || cell.size() > 8) return 0;
  const char mark = cell[cell.size() - 4];
  const bool is_mark = mark == '.' || mark == ',';
  return is_mark && without_thousands_marks(cell, {&mark, 1}) ? mark : '\0';
}

bool is_same_word(std::string_view cell, std::string_view word) {
  return cell.size() == word.size() && strncasecmp(cell.data(), word.data(), word.size()) == 0;
}

}  // namespace

std::optional<double> number_in(std::string_view cell) {
  if (const std::optional<double> plain = finite_number(cell)) return plain;
  if (cell.starts_with(kMinusSign)) return number_in(join("-", cell.substr(kMinusSign.size())));
  if (const std::optional<double> with_comma = number_with_decimal_mark(cell, ',')) return with_comma;
  return number_with_decimal_mark(cell, '.');
}

bool is_gap(std::string_view cell) {
  constexpr std::string_view kWords[] = {"na",   "n/a",  "n.a.",     "<na>",      "nan",    "-nan",
                                         "null", "none", "nil",      "\\n",       "nd",     "missing",
                                         "inf",  "-inf", "infinity", "-infinity", "unknown"};
  const bool is_spreadsheet_error =
      cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?') || is_same_word(cell, "#n/a"));
  return cell.find_first_not_of("-?.*_") == std::string_view::npos || is_spreadsheet_error ||
         std::ranges::any_of(kWords, [&](std::string_view word) { return is_same_word(cell, word); });
}

bool is_unit(std::string_view cell) {
  constexpr std::string_view kUnits[] = {
      "%",   "$",   "€",  "£",  "usd", "eur", "gbp", "nm",  "µm",  "um",  "mm",   "cm",    "m",    "km",
      "in",  "ft",  "m2", "m²", "m3",  "m³",  "ml",  "l",   "mg",  "g",   "kg",   "lb",    "ms",   "s",
      "sec", "min", "h",  "hz", "mv",  "v",   "w",   "kw",  "kwh", "pa",  "kpa",  "hpa",   "bar",  "psi",
      "ppm", "rpm", "db", "°",  "°c",  "°f",  "k",   "deg", "rad", "mph", "days", "years", "unit", "units"};
  // Such as mg/dl.
  const std::string_view first = cell.substr(0, cell.find('/'));
  const bool is_bracketed = cell.starts_with('(') || cell.starts_with('[');
  return is_bracketed ||
         std::ranges::any_of(kUnits, [&](std::string_view unit) { return is_same_word(first, unit); });
}

bool is_label_name(const std::string& cell) { return is_same_word(cell, "label"); }

void settle_thousands(std::span<Table::Row> rows, char separator) {
  MarkUses point, comma;
  const auto uses_of = [&](char mark) -> MarkUses& { return mark == '.' ? point : comma; };
  bool has_ambiguous_point = false;
  for (const Table::Row& row : rows) {
    for (const std::string& cell : row.cells) {
      if (const char mark = ambiguous_mark(cell); mark != 0) {
        has_ambiguous_point |= mark == '.';
        continue;
      }
      const size_t last = cell.find_last_of(".,");
      if (last == std::string::npos || !number_in(cell)) continue;
      const char mark = cell[last];
      if (cell.find(mark) < last) {
        uses_of(mark).marks_thousands = true;
        continue;
      }
      uses_of(mark).is_decimal = true;
      uses_of(other_mark(mark)).marks_thousands |= cell.find(other_mark(mark)) < last;
    }
  }
  // Without other signs a point is decimal, and so is a comma where it has made way for semicolons.
  if (!comma.is_decimal && !point.marks_thousands) point.is_decimal |= has_ambiguous_point;
  if (!point.is_decimal && !comma.marks_thousands) comma.is_decimal |= separator == ';';

  for (Table::Row& row : rows) {
    for (std::string& cell : row.cells) {
      const char mark = ambiguous_mark(cell);
      if (mark == 0) continue;
      const MarkUses own = uses_of(mark);
      // Between commas, only a quoted cell can have a decimal comma, which says little about the others.
      const bool has_rival = uses_of(other_mark(mark)).is_decimal && (mark == ',' || separator != ',');
      if (own.is_decimal == own.marks_thousands || (own.is_decimal && has_rival)) {
        fail<InputError>(
            "line ", row.line, ": the ", mark == ',' ? "comma" : "point", " in ", quote(cell),
            " could be decimal or mark thousands; save numbers with a decimal point and nothing else");
      }
      if (own.marks_thousands) std::erase(cell, mark);
    }
  }
}

}  // namespace hr
