// What the text of a table's cell means.
#pragma once

#include <optional>
#include <span>

#include "formats/table.h"

namespace hr {

/// Nothing unless it is a finite number. It may have a decimal comma, and marks between its thousands. A lone
/// mark counts as decimal.
std::optional<double> number_in(std::string_view cell);
/// Whether it is empty, or one of the usual words for a missing value.
bool is_gap(std::string_view cell);
/// Whether it is in brackets, or one of the common units of measure.
bool is_unit(std::string_view cell);
/// Whether it is the name that marks the column of targets.
bool is_label_name(const std::string& cell);

/// 1,400 and 1.400 have two readings. This takes the one that the table's other numbers show, by removing
/// marks of thousands. Throws InputError where they show neither.
void settle_thousands(std::span<Table::Row> rows, char separator);

}  // namespace hr
