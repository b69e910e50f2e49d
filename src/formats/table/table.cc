#include "formats/table.h"

#include <cctype>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "formats/table/cells.h"
#include "formats/table/header.h"

namespace hr {
namespace {

// Files that were joined repeat their header, so this skips it.
CsvRow* next_sample_row(TableRowReader& rows, const std::vector<std::string>& header) {
  while (CsvRow* row = rows.next()) {
    if (row->cells != header) return row;
  }
  return nullptr;
}

void note_text_cell(Table::Column& column, std::string_view cell) {
  if (is_missing_value(cell)) return;
  column.is_all_missing = false;
  const bool has_digit = cell.find_first_of("0123456789") != std::string_view::npos;
  const bool starts_with_letter = std::isalpha(static_cast<unsigned char>(cell[0])) != 0;
  if (!has_digit || starts_with_letter) column.has_names = true;
}

}  // namespace

Table::Table(std::string text) : text_(std::move(text)), layout_(find_table_layout(text_)) {
  TableStart start = find_table_start(layout_);
  header_row_ = std::move(start.header);
  first_sample_ = start.first_sample;
  survey_samples();
  if (sample_count_ == 0) fail<InputError>("it has no rows of numbers");
  number_format_.decide(layout_.separator);
  if (has_index_column()) columns_.erase(columns_.begin());
}

void Table::survey_samples() {
  columns_.resize(layout_.width);
  TableRowReader rows(layout_, first_sample_);
  while (const CsvRow* row = next_sample_row(rows, header_row_)) {
    if (row->cells.size() != layout_.width) {
      fail<InputError>("line ", row->line, " has ", count_of(row->cells.size(), "value"), ", but most have ",
                       layout_.width);
    }
    ++sample_count_;
    for (size_t i = 0; i < layout_.width; ++i) {
      const std::string& cell = row->cells[i];
      Column& column = columns_[i];
      column.is_all_int16 = column.is_all_int16 && parse_number<int16_t>(cell).has_value();
      if (!column.is_all_int16 && !is_number_cell(cell)) {
        note_text_cell(column, cell);
        continue;
      }
      column.has_numbers = true;
      column.is_all_missing = false;
      if (!column.is_all_int16) number_format_.add(cell, row->line);
    }
  }
}

std::vector<std::string> Table::header() const {
  return {header_row_.begin() + (has_index_column() ? 1 : 0), header_row_.end()};
}

const CsvRow* Table::SampleReader::next() {
  CsvRow* row = next_sample_row(rows_, table_.header_row_);
  if (row == nullptr) return nullptr;
  if (table_.has_index_column()) row->cells.erase(row->cells.begin());
  for (std::string& cell : row->cells) table_.number_format_.remove_thousands_mark(cell);
  return row;
}

}  // namespace hr
