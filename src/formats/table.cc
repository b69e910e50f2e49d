#include "formats/table.h"

#include <iconv.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "formats/table_cells.h"
#include "formats/table_header.h"

namespace hr {
namespace {

using Rows = std::vector<Table::Row>;

std::string as_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xFE\xFF") && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  std::string text(2 * bytes.size(), '\0');
  char *from = const_cast<char*>(bytes.data()), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
  }
  if (left > 0) fail<InputError>("it cannot be read as UTF-16; save it as CSV in UTF-8");
  text.resize(text.size() - room);
  return text;
}

std::string trimmed(const std::string& cell) {
  const size_t first = cell.find_first_not_of(" \t\x1A");
  return first == std::string::npos ? "" : cell.substr(first, cell.find_last_not_of(" \t\x1A") - first + 1);
}

size_t filled_width(const Table::Row& row) {
  size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

struct SplitText {
  Rows rows;
  /// The text ends inside the quotes of the last row.
  bool is_quote_open = false;
};

// Rows of nothing but empty cells are dropped.
SplitText split(std::string_view text, char separator, size_t most = SIZE_MAX) {
  Rows rows;
  Table::Row row = {1};
  std::string cell;
  bool is_quoted = false;
  for (size_t at = 0, line = 1; at <= text.size() && rows.size() < most; ++at) {
    const char letter = at < text.size() ? text[at] : '\n', next = at + 1 < text.size() ? text[at + 1] : '\0';
    const bool ends_line = letter == '\n' || (letter == '\r' && next != '\n');
    line += ends_line ? 1 : 0;
    if (letter == '"' && is_quoted && next == '"') {
      cell += text[at++];
    } else if (letter == '"' && (is_quoted || cell.find_first_not_of(" \t") == std::string::npos)) {
      is_quoted = !is_quoted;
    } else if ((is_quoted && at < text.size()) || (!ends_line && letter != separator)) {
      if (letter != '\r') cell += letter;
    } else {
      if (separator != ' ' || !cell.empty()) row.cells.push_back(trimmed(std::exchange(cell, {})));
      if (!ends_line) continue;
      if (filled_width(row) > 0) rows.push_back(std::move(row));
      row = {line};
    }
  }
  return {std::move(rows), is_quoted};
}

// The greater of two that are as common.
size_t commonest(const std::map<size_t, size_t>& counts) {
  std::pair<size_t, size_t> best;
  for (const auto& [value, count] : counts) {
    if (count >= best.second) best = {value, count};
  }
  return best.first;
}

// Spreadsheets may pad all rows with empty cells. A column at the end counts if a row without gaps has it.
size_t usual_width(const Rows& rows) {
  std::map<size_t, size_t> filled_counts, written_counts;
  for (const Table::Row& row : rows) {
    ++filled_counts[filled_width(row)];
    ++written_counts[row.cells.size()];
  }
  size_t width = commonest(filled_counts);
  const size_t written = commonest(written_counts);
  for (const Table::Row& row : rows) {
    const size_t before_gap = std::ranges::find(row.cells, "") - row.cells.begin();
    if (row.cells.size() == written) width = std::max(width, before_gap);
  }
  return width;
}

bool is_number(const std::string& cell) { return number_in(cell).has_value(); }

// The first that gives rows with numbers. Commas come late, since beside another they are decimal.
char separator_of(std::string_view text) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const Rows sample = split(text, separator, 50).rows;
    const bool has_numbers =
        std::ranges::any_of(std::span(sample).subspan(sample.size() / 2),
                            [&](const Table::Row& row) { return std::ranges::any_of(row.cells, is_number); });
    if (usual_width(sample) > 1 && has_numbers) return separator;
  }
  return ',';
}

}  // namespace

Table::Table(std::string_view bytes) {
  const std::string text = as_utf8(bytes);
  if (text.find('\0') != std::string::npos) fail<InputError>("it is not text; save it as CSV in UTF-8");
  const char separator = separator_of(text);
  SplitText parts = split(text, separator);
  rows = std::move(parts.rows);
  if (parts.is_quote_open && !rows.empty())
    fail<InputError>("line ", rows.back().line, " opens a quotation mark that is never closed");
  // NumPy writes a header as a comment.
  for (Row& row : rows) {
    if (std::ranges::any_of(row.cells, is_number)) break;
    if (row.cells[0].starts_with("# ") && !is_number(row.cells[0].substr(2))) row.cells[0].erase(0, 2);
    if (separator == ' ' && row.cells[0] == "#" && row.cells.size() > 1) row.cells.erase(row.cells.begin());
  }
  const size_t width = usual_width(rows);
  for (Row& row : rows) row.cells.resize(std::max(filled_width(row), std::min(row.cells.size(), width)));

  const TableStart start = find_table_start(rows, width);
  if (start.header) header = rows[*start.header].cells;
  rows.erase(rows.begin(), rows.begin() + static_cast<int64_t>(start.first_sample));
  // Files that were joined repeat it.
  std::erase_if(rows, [&](const Row& row) { return row.cells == header; });
  if (rows.empty()) fail<InputError>("it has no rows of numbers");
  for (const Row& row : rows) {
    if (row.cells.size() != width)
      fail<InputError>("line ", row.line, " has ", count_of(row.cells.size(), "value"), ", but most have ",
                       width);
  }
  settle_thousands(rows, separator);

  // pandas numbers the rows, in a first column without a name.
  if (header.size() < 2 || !header[0].empty()) return;
  header.erase(header.begin());
  for (Row& row : rows) row.cells.erase(row.cells.begin());
  first_column = 2;
}

}  // namespace hr
