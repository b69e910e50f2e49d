// What the text of a table's cell means.
#pragma once

#include <optional>
#include <string_view>

namespace hr {

/// Nothing unless the cell is a finite number. It may have a decimal comma, and marks between its thousands.
/// A lone point or comma counts as decimal.
std::optional<double> parse_cell_number(std::string_view cell);
bool is_number_cell(std::string_view cell);
/// The point or comma of a number such as 1,400, where it could be decimal or mark thousands.
std::optional<char> ambiguous_mark(std::string_view cell);
/// A comma for a point, and a point for a comma.
constexpr char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

/// Whether it is empty, or one of the usual words for a missing value.
bool is_missing_value(std::string_view cell);
/// Whether it is in brackets, or one of the common units of measure.
bool is_unit(std::string_view cell);
/// Whether it is the name that marks the column of targets.
bool is_label_name(std::string_view cell);

}  // namespace hr
