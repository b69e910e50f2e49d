// Tables of numbers, as spreadsheets and scripts save them.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "formats/table/csv_reader.h"
#include "formats/table/layout.h"
#include "formats/table/number_format.h"

namespace hr {

/// A table keeps only its text, and parses it again for each pass over the samples. A string for each cell
/// would take many times the memory.
class Table {
 public:
  /// What the samples hold in one column.
  struct Column {
    bool has_numbers = false;
    /// Such as "setosa" or "B12". Amounts such as $5 or 5% are not names, but numbers that cannot be read.
    bool has_names = false;
    bool is_all_missing = true;
    /// Every cell is written as an integer that fits 16 bits.
    bool is_all_int16 = true;
  };

  /// One pass over the samples.
  class SampleReader {
   public:
    explicit SampleReader(const Table& table) : table_(table), rows_(table.layout_, table.first_sample_) {}

    /// Null at the end. The row has a cell for each column, and is valid until the next call.
    /// `parse_cell_number` reads its numbers.
    const CsvRow* next();

   private:
    const Table& table_;
    TableRowReader rows_;
  };

  /// `text` comes from `decode_text`. Finds the separator and the header, and skips titles, units and blank
  /// rows. Throws InputError.
  explicit Table(std::string text);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  /// The names of the columns. Empty if there are none.
  std::vector<std::string> header() const;
  const std::vector<Column>& columns() const { return columns_; }
  /// At least one.
  size_t sample_count() const { return sample_count_; }
  /// The column's number in the file, from 1.
  size_t number_in_file(size_t column) const { return column + (has_index_column() ? 2 : 1); }

 private:
  /// pandas numbers the rows, in a first column without a name. That column is left out.
  bool has_index_column() const { return header_row_.size() > 1 && header_row_[0].empty(); }
  void survey_samples();

  const std::string text_;
  const TableLayout layout_;
  std::vector<std::string> header_row_;
  CsvPosition first_sample_;
  size_t sample_count_ = 0;
  std::vector<Column> columns_;
  NumberFormat number_format_;
};

}  // namespace hr
