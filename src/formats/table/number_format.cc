#include "formats/table/number_format.h"

#include "base/fail.h"
#include "formats/table/cells.h"

namespace hr {

void NumberFormat::add(std::string_view number, size_t line) {
  if (const std::optional<char> mark = ambiguous_mark(number)) {
    MarkUse& use = use_of(*mark);
    if (!use.first_ambiguous) use.first_ambiguous = AmbiguousNumber{std::string(number), line};
    return;
  }
  const size_t last = number.find_last_of(".,");
  if (last == std::string_view::npos) return;
  const char mark = number[last];
  const bool is_repeated = number.find(mark) < last;
  if (is_repeated) {
    use_of(mark).marks_thousands = true;
    return;
  }
  use_of(mark).is_decimal = true;
  if (number.find(other_mark(mark)) < last) use_of(other_mark(mark)).marks_thousands = true;
}

void NumberFormat::decide(char separator) {
  // Without other signs a point is decimal, and so is a comma in a table that is separated by semicolons.
  if (point_.first_ambiguous && !comma_.is_decimal && !point_.marks_thousands) point_.is_decimal = true;
  if (separator == ';' && !point_.is_decimal && !comma_.marks_thousands) comma_.is_decimal = true;
  expect_one_reading(',', separator);
  expect_one_reading('.', separator);
}

void NumberFormat::expect_one_reading(char mark, char separator) const {
  const MarkUse& use = use_of(mark);
  if (!use.first_ambiguous) return;
  // Between commas, only a quoted cell can have a decimal comma, which says little about the other cells.
  const bool other_is_decimal = use_of(other_mark(mark)).is_decimal && (mark == ',' || separator != ',');
  const bool is_only_decimal = use.is_decimal && !use.marks_thousands && !other_is_decimal;
  const bool only_marks_thousands = use.marks_thousands && !use.is_decimal;
  if (is_only_decimal || only_marks_thousands) return;
  fail<InputError>("line ", use.first_ambiguous->line, ": the ", mark == ',' ? "comma" : "point", " in ",
                   quote(use.first_ambiguous->text),
                   " could be decimal or mark thousands; save numbers with a decimal point and nothing else");
}

void NumberFormat::remove_thousands_mark(std::string& cell) const {
  if (!point_.marks_thousands && !comma_.marks_thousands) return;
  const std::optional<char> mark = ambiguous_mark(cell);
  if (mark && use_of(*mark).marks_thousands) std::erase(cell, *mark);
}

}  // namespace hr
