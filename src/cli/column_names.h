// A model remembers the names of the columns that it was trained on, so that their order does not matter.
#pragma once

#include "cli/table_data.h"

namespace hr::cli {

/// None, unless the header gives each a name of its own.
std::vector<std::string> names_of_columns(const Table& table, const ColumnIndices& columns);

/// The columns that have these names, in any case of letters. Nothing if the table has none of them. Throws
/// InputError if it has only some.
std::optional<ColumnIndices> columns_by_name(const Table& table, const std::vector<std::string>& names);

}  // namespace hr::cli
