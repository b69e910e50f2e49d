// How a table's text falls into rows and columns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "formats/table/csv_reader.h"

namespace hr {

/// How many rows at a table's end are looked at to learn what its columns hold.
inline constexpr size_t kMaxSampledRows = 1000;

struct RowStart {
  size_t index = 0;
  CsvPosition position;
};

struct TableLayout {
  std::string_view text;
  char separator = ',';
  /// Above this line, a row may be a header that is written as a comment.
  size_t first_line_with_number = SIZE_MAX;
  /// The usual number of cells in a row.
  size_t width = SIZE_MAX;
  /// Of all rows that are not blank.
  size_t row_count = 0;
  /// A row shortly before the last `kMaxSampledRows`, so that reaching those does not take another pass.
  RowStart near_end;
};

/// `text` must outlive the result. Throws InputError.
TableLayout find_table_layout(std::string_view text);

/// Reads rows without the empty cells that pad them past the table's width, and without the `#` that NumPy
/// puts in front of a header.
class TableRowReader {
 public:
  explicit TableRowReader(const TableLayout& layout, CsvPosition start = {})
      : layout_(layout), csv_(layout.text, layout.separator, start) {}

  /// Null at the end. The row is valid until the next call. Throws InputError.
  CsvRow* next();
  CsvPosition position() const { return csv_.position(); }

 private:
  const TableLayout layout_;
  CsvReader csv_;
};

}  // namespace hr
