// Telling a table's samples from the title and the header above them.
#pragma once

#include <string>
#include <vector>

#include "formats/table/csv_reader.h"
#include "formats/table/layout.h"

namespace hr {

struct TableStart {
  /// Empty if there is none.
  std::vector<std::string> header;
  CsvPosition first_sample;
};

/// A row that may be a damaged sample counts as one, so that it is refused instead of being lost. Throws
/// InputError.
TableStart find_table_start(const TableLayout& layout);

}  // namespace hr
