#include "formats/table/layout.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/table/cells.h"

namespace hr {
namespace {

// Finds the usual number of cells in the rows that it is shown.
class WidthCounter {
 public:
  void add(const CsvRow& row) {
    ++rows_by_filled_width_[row.filled_width()];
    ++rows_by_written_width_[row.cells.size()];
    const size_t leading_values = std::ranges::find(row.cells, std::string()) - row.cells.begin();
    size_t& most = most_leading_values_[row.cells.size()];
    most = std::max(most, leading_values);
  }

  // Spreadsheets may pad all rows with empty cells. A column that is mostly empty still counts if some row
  // has values all the way up to it.
  size_t usual_width() const {
    if (rows_by_written_width_.empty()) return 0;
    return std::max(commonest(rows_by_filled_width_),
                    most_leading_values_.at(commonest(rows_by_written_width_)));
  }

 private:
  // The greater of two widths that are as common.
  static size_t commonest(const std::map<size_t, size_t>& rows_by_width) {
    size_t best_width = 0;
    size_t most_rows = 0;
    for (const auto& [width, rows] : rows_by_width) {
      if (rows < most_rows) continue;
      best_width = width;
      most_rows = rows;
    }
    return best_width;
  }

  std::map<size_t, size_t> rows_by_filled_width_;
  std::map<size_t, size_t> rows_by_written_width_;
  /// By written width: the most cells that a row has before its first empty one.
  std::map<size_t, size_t> most_leading_values_;
};

bool has_number_cell(const CsvRow& row) { return std::ranges::any_of(row.cells, is_number_cell); }

// Whether the first rows fall into several columns, with a number in their later half.
bool splits_into_numbers(std::string_view text, char separator) {
  constexpr size_t kRowsTried = 50;
  CsvReader reader(text, separator);
  WidthCounter widths;
  size_t rows = 0;
  std::optional<size_t> last_with_number;
  for (; rows < kRowsTried; ++rows) {
    const CsvRow* row = reader.next();
    if (row == nullptr) break;
    widths.add(*row);
    if (has_number_cell(*row)) last_with_number = rows;
  }
  return widths.usual_width() > 1 && last_with_number && *last_with_number >= rows / 2;
}

// Commas are tried late, since beside another separator they are decimal marks.
char find_separator(std::string_view text) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (splits_into_numbers(text, separator)) return separator;
  }
  return ',';
}

size_t find_first_line_with_number(std::string_view text, char separator) {
  CsvReader reader(text, separator);
  while (const CsvRow* row = reader.next()) {
    if (has_number_cell(*row)) return row->line;
  }
  return SIZE_MAX;
}

void remove_comment_mark(std::vector<std::string>& cells, char separator) {
  constexpr std::string_view kMark = "# ";
  std::string& first = cells[0];
  if (first.starts_with(kMark) && !is_number_cell(first.substr(kMark.size()))) first.erase(0, kMark.size());
  if (separator == ' ' && first == "#" && cells.size() > 1) cells.erase(cells.begin());
}

}  // namespace

TableLayout find_table_layout(std::string_view text) {
  // Some programs on Windows end a file with Ctrl-Z.
  text = text.substr(0, text.find_last_not_of("\x1A\r\n") + 1);
  TableLayout layout = {.text = text, .separator = find_separator(text)};
  layout.first_line_with_number = find_first_line_with_number(text, layout.separator);
  WidthCounter widths;
  RowStart latest_start;
  TableRowReader reader(layout);
  while (const CsvRow* row = reader.next()) {
    widths.add(*row);
    ++layout.row_count;
    if (layout.row_count % kMaxSampledRows == 0) {
      layout.near_end = latest_start;
      latest_start = {.index = layout.row_count, .position = reader.position()};
    }
  }
  layout.width = widths.usual_width();
  return layout;
}

CsvRow* TableRowReader::next() {
  CsvRow* row = csv_.next();
  if (const std::optional<size_t> line = csv_.unclosed_quote_line())
    fail<InputError>("line ", *line, " opens a quotation mark that is never closed");
  if (row == nullptr) return nullptr;
  if (row->line < layout_.first_line_with_number) remove_comment_mark(row->cells, layout_.separator);
  if (row->cells.size() > layout_.width) row->cells.resize(std::max(row->filled_width(), layout_.width));
  return row;
}

}  // namespace hr
