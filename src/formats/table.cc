#include "formats/table.h"

#include <iconv.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/numbers.h"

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
  if (reinterpret_cast<intptr_t>(converter) != -1)
    iconv(converter, &from, &left, &to, &room), iconv_close(converter);
  if (left > 0) fail<InputError>("it cannot be read as UTF-16; save it as CSV in UTF-8");
  text.resize(text.size() - room);
  return text;
}

std::string trimmed(const std::string& cell) {
  const size_t first = cell.find_first_not_of(" \t\x1A");
  return first == std::string::npos ? "" : cell.substr(first, cell.find_last_not_of(" \t\x1A") - first + 1);
}

// Empty cells at the end of a row are dropped, and so are rows of nothing else.
Rows split(std::string_view text, char separator, size_t most = SIZE_MAX) {
  Rows rows;
  Table::Row row = {1};
  std::string cell;
  bool is_quoted = false;
  for (size_t at = 0, line = 1; at <= text.size() && rows.size() < most; ++at) {
    const char letter = at < text.size() ? text[at] : '\n', next = at + 1 < text.size() ? text[at + 1] : '\0';
    const bool ends_line = letter == '\n' || (letter == '\r' && next != '\n');
    line += ends_line ? 1 : 0;
    if (letter == '"' && (is_quoted || trimmed(cell).empty())) {
      is_quoted&& next == '"' ? void(cell += text[at++]) : void(is_quoted = !is_quoted);
    } else if ((is_quoted && at < text.size()) || (!ends_line && letter != separator)) {
      if (letter != '\r') cell += letter;
    } else {
      if (separator != ' ' || !cell.empty()) row.cells.push_back(trimmed(std::exchange(cell, {})));
      if (!ends_line) continue;
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) rows.push_back(std::move(row));
      row = {line};
    }
  }
  return rows;
}

// The commonest number of cells, and how many rows have it.
std::pair<size_t, size_t> usual_width(const Rows& rows) {
  std::map<size_t, size_t> counts;
  std::pair<size_t, size_t> best;
  for (const Table::Row& row : rows) {
    if (const size_t count = ++counts[row.cells.size()]; count >= best.second)
      best = {row.cells.size(), count};
  }
  return best;
}

int64_t numbers_in(const Table::Row& row) {
  return std::ranges::count_if(row.cells,
                               [](const std::string& cell) { return Table::number_in(cell).has_value(); });
}

// The one that gives most numbers. Commas come last, since beside another they are decimal.
char separator_of(std::string_view text) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const Rows sample = split(text, separator, 50);
    if (usual_width(sample).first > 1 && numbers_in(sample.back()) > 0) return separator;
  }
  return ',';
}

// 1,400 is 1.4 only in a file whose commas can be nothing else.
void refuse_thousands(const Rows& rows, char separator) {
  const auto has_point = [](const std::string& cell) {
    return cell.find('.') != std::string::npos && Table::number_in(cell);
  };
  if (separator != ',' && std::ranges::none_of(rows, [&](const Table::Row& row) {
        return std::ranges::any_of(row.cells, has_point);
      }))
    return;
  for (const Table::Row& row : rows) {
    for (const std::string& cell : row.cells) {
      if (cell.size() > 4 && cell[cell.size() - 4] == ',' && Table::number_in(cell))
        fail<InputError>(
            "line ", row.line, ": the comma in ", quote(cell),
            " could be decimal or mark thousands; save numbers with a decimal point and nothing else");
    }
  }
}

}  // namespace

std::optional<double> Table::number_in(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  const std::optional<double> number =
      parse_number<double>(std::string_view(cell).substr(cell.starts_with('+') ? 1 : 0));
  return number && std::isfinite(*number) ? number : std::nullopt;
}

Table::Table(std::string_view bytes) {
  const std::string text = as_utf8(bytes);
  if (text.find('\0') != std::string::npos) fail<InputError>("it is not text; save it as CSV in UTF-8");
  const char separator = separator_of(text);
  rows = split(text, separator);
  const size_t width = usual_width(rows).first;
  // What stands above the numbers is a title, and last a header. Names of classes may be text in every row.
  const auto first = std::ranges::find_if(rows, [&](const Row& row) {
    return width == 1 && numbers_in(rows.back()) == 0 ? true : 2 * numbers_in(row) > numbers_in(rows.back());
  });
  if (first == rows.end()) fail<InputError>("it has no rows of numbers");
  if (first != rows.begin() && first[-1].cells.size() == width) header = first[-1].cells;
  rows.erase(rows.begin(), first);
  // pandas heads columns that have no names with their numbers.
  const auto is_own_place = [&, place = 0](const std::string& cell) mutable {
    return cell == join(place++) || (!number_in(cell) && place > 2);
  };
  if (header.empty() && width > 3 && rows.size() > 1 && std::ranges::all_of(rows[0].cells, is_own_place))
    header = rows[0].cells, rows.erase(rows.begin());
  std::erase_if(rows, [&](const Row& row) { return row.cells == header; });
  for (const Row& row : rows) {
    if (row.cells.size() != width)
      fail<InputError>("line ", row.line, " has ", count_of(row.cells.size(), "value"), ", but most have ",
                       width);
  }
  refuse_thousands(rows, separator);
  // It also numbers the rows, in a first column without a name.
  if (header.size() < 2 || !header[0].empty()) return;
  header.erase(header.begin());
  for (Row& row : rows) row.cells.erase(row.cells.begin());
}

}  // namespace hr
