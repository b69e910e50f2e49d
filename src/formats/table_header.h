// Telling a table's samples from the title and the header above them.
#pragma once

#include <optional>
#include <span>

#include "formats/table.h"

namespace hr {

struct TableStart {
  std::optional<size_t> header;
  size_t first_sample = 0;
};

/// A row that may be a damaged sample counts as one, so that it is refused instead of being lost. `width` is
/// the usual number of cells. Throws InputError.
TableStart find_table_start(std::span<const Table::Row> rows, size_t width);

}  // namespace hr
