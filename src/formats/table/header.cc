#include "formats/table/header.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "formats/table/cells.h"

namespace hr {
namespace {

bool is_year(double number) { return number == std::floor(number) && number >= 1800 && number <= 2200; }

// Such as 5, 5kg, $5 or <5.
bool is_amount(std::string_view cell) {
  const size_t first = cell.find_first_not_of("+-.<>~$€£ ");
  return first != std::string_view::npos && cell[first] >= '0' && cell[first] <= '9';
}

// What the rows that are surely samples hold in one column.
struct ColumnValues {
  bool has_numbers() const { return least <= most; }

  /// Whether the number is likelier one of the column's values than its name.
  bool could_hold(double number) const {
    if (is_year(number)) return is_year(least) || (number >= least && number <= most);
    const double margin = std::max(std::abs(least), std::abs(most));
    return number != std::floor(number) || (number >= least - margin && number <= most + margin);
  }

  double least = INFINITY;
  double most = -INFINITY;
  bool has_fractions = false;
  /// The words in a column that has no numbers.
  std::set<std::string> classes;
};

// What one row holds in the columns of numbers.
struct RowContents {
  /// Distinct words. Names differ from each other, while a mark for missing values repeats.
  size_t words = 0;
  size_t numbers = 0;
  /// One of the numbers could be a value of its column.
  bool has_likely_value = false;
  bool has_repeated_word = false;
  /// A missing value, an abbreviation such as "n.d.", or an amount.
  bool has_unlikely_name = false;
};

// The distinct cells of a row that could name a column.
size_t count_names(const CsvRow& row) {
  std::set<std::string_view> names;
  for (const std::string& cell : row.cells) {
    if (!cell.empty() && !is_amount(cell)) names.insert(cell);
  }
  return names.size();
}

size_t count_empty_cells(const CsvRow& row) { return std::ranges::count(row.cells, std::string()); }

// Learns what the columns hold from the end of the table, and judges the rows at its top by that.
class StartFinder {
 public:
  explicit StartFinder(const TableLayout& layout) : layout_(layout), columns_(layout.width) {
    learn_numbers();
    if (!std::ranges::all_of(columns_, &ColumnValues::has_numbers)) learn_classes();
  }

  TableStart find() {
    if (std::ranges::none_of(columns_, &ColumnValues::has_numbers)) return start_of_class_names();
    size_t first = 0;
    while (first + 1 < layout_.row_count && !is_plain_sample(row_at(first))) ++first;
    while (first > 0 && is_damaged_sample(row_at(first - 1))) --first;
    if (const std::optional<size_t> header = best_header(first)) {
      size_t next = *header + 1;
      while (next < first && is_remark(row_at(next))) ++next;
      return start_at(header, next);
    }
    if (first + 1 < layout_.row_count && numbers_the_columns(row_at(first), row_at(first + 1)))
      return start_at(first, first + 1);
    if (first > 0) refuse_ill_fitting_header(row_at(first - 1));
    return start_at(std::nullopt, first);
  }

 private:
  CsvPosition position_of(size_t index) {
    while (row_starts_.size() <= index) {
      TableRowReader reader(layout_, row_starts_.back());
      reader.next();
      row_starts_.push_back(reader.position());
    }
    return row_starts_[index];
  }

  CsvRow row_at(size_t index) {
    TableRowReader reader(layout_, position_of(index));
    CsvRow* row = reader.next();
    HR_ASSERT(row != nullptr);
    return std::move(*row);
  }

  TableStart start_at(std::optional<size_t> header, size_t first_sample) {
    TableStart start = {.first_sample = position_of(first_sample)};
    if (header) start.header = row_at(*header).cells;
    return start;
  }

  // A table without numbers can only be a file of targets, with one column.
  TableStart start_of_class_names() {
    if (columns_.size() != 1) fail<InputError>("it has no rows of numbers");
    const bool has_header = layout_.row_count > 1 && is_label_name(row_at(0).cells[0]);
    return has_header ? start_at(0, 1) : start_at(std::nullopt, 0);
  }

  // From the last rows of the later half, without any header that is repeated there.
  void learn_numbers() {
    const size_t first_sampled = layout_.row_count - std::min((layout_.row_count + 1) / 2, kMaxSampledRows);
    const CsvRow top_row = row_at(0);
    TableRowReader reader(layout_, layout_.near_end.position);
    for (size_t index = layout_.near_end.index; index < layout_.row_count; ++index) {
      const CsvRow& row = *reader.next();
      if (index < first_sampled || row.cells.size() != columns_.size()) continue;
      const bool is_last = index + 1 == layout_.row_count;
      if (is_last || row.cells != top_row.cells) note_numbers(row);
    }
  }

  void note_numbers(const CsvRow& row) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      ColumnValues& column = columns_[i];
      const std::optional<double> number = parse_cell_number(row.cells[i]);
      if (!number) continue;
      column.least = std::min(column.least, *number);
      column.most = std::max(column.most, *number);
      column.has_fractions |= row.cells[i].find_first_of(".,eE") != std::string::npos;
    }
  }

  // From all rows, since they may be sorted by class. The first row with numbers may be a header, so it and
  // its repeats are left out.
  void learn_classes() {
    std::vector<std::string> first_with_numbers;
    TableRowReader reader(layout_);
    while (const CsvRow* row = reader.next()) {
      const RowContents contents = contents_of(*row);
      if (row->cells.size() != columns_.size() || contents.numbers == 0 || contents.words > 0) continue;
      if (first_with_numbers.empty()) first_with_numbers = row->cells;
      if (row->cells == first_with_numbers) continue;
      for (size_t i = 0; i < columns_.size(); ++i) {
        if (!columns_[i].has_numbers() && !is_missing_value(row->cells[i]))
          columns_[i].classes.insert(row->cells[i]);
      }
    }
  }

  RowContents contents_of(const CsvRow& row) const {
    RowContents contents;
    std::set<std::string_view> words;
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const ColumnValues* column = i < columns_.size() ? &columns_[i] : nullptr;
      if (column != nullptr && !column->has_numbers()) continue;
      const std::string& cell = row.cells[i];
      if (const std::optional<double> number = parse_cell_number(cell)) {
        ++contents.numbers;
        contents.has_likely_value |= column == nullptr || column->could_hold(*number);
      } else if (is_missing_value(cell)) {
        // pandas gives the column of the rows' numbers no name.
        contents.has_unlikely_name |= i > 0 || !cell.empty();
      } else {
        contents.has_repeated_word |= !words.insert(cell).second;
        contents.has_unlikely_name |= cell.ends_with('.') || is_amount(cell);
      }
    }
    contents.words = words.size();
    return contents;
  }

  bool has_known_class(const CsvRow& row) const {
    for (size_t i = 0; i < std::min(row.cells.size(), columns_.size()); ++i) {
      if (columns_[i].classes.contains(row.cells[i])) return true;
    }
    return false;
  }

  bool names_a_label(const CsvRow& row) const {
    return std::ranges::any_of(row.cells, is_label_name) && !has_known_class(row);
  }

  // Only numbers and missing values stand where numbers belong.
  bool is_plain_sample(const CsvRow& row) const {
    const RowContents contents = contents_of(row);
    if (contents.words > 0 || names_a_label(row)) return false;
    if (contents.numbers > 0 || has_known_class(row)) return true;
    // A spreadsheet fills the row of a title with empty cells.
    const bool is_title = !is_missing_value(row.cells[0]) && count_empty_cells(row) + 1 == row.cells.size();
    return !is_title && row.cells.size() == columns_.size();
  }

  // Units, or a comment. Other words under a header may stand for a sample's missing values.
  bool is_remark(const CsvRow& row) const {
    if (contents_of(row).numbers > 0) return false;
    return row.cells.size() != columns_.size() || std::ranges::any_of(row.cells, is_unit);
  }

  // A header may have a few numbers among its names, and a title may hold one.
  bool is_damaged_sample(const CsvRow& row) const {
    const RowContents contents = contents_of(row);
    if (has_known_class(row) && (contents.words == 1 || contents.numbers > 0)) return true;
    if (names_a_label(row)) return false;
    const size_t names = count_names(row);
    if (contents.numbers == 0) return names == 1 && contents.has_repeated_word && !is_remark(row);
    if (row.cells.size() < columns_.size() && !is_number_cell(row.cells[0]))
      return contents.numbers > contents.words;

    const bool has_odd_name = contents.has_repeated_word || contents.has_unlikely_name;
    // A sample hardly has three different words for its missing values.
    if (contents.words >= 3 && contents.words > contents.numbers)
      return has_odd_name && contents.has_likely_value;
    return names < std::max<size_t>(contents.numbers, 2) || has_odd_name || contents.has_likely_value;
  }

  // Of the rows above the samples, the one with the most names. The others are titles, or units.
  std::optional<size_t> best_header(size_t first_sample) {
    std::optional<size_t> best;
    size_t best_score = 0;
    for (size_t i = 0; i < first_sample; ++i) {
      const CsvRow row = row_at(i);
      if (row.cells.size() != columns_.size()) continue;
      std::set<std::string_view> texts(row.cells.begin(), row.cells.end());
      texts.erase("");
      const bool is_title = texts.size() == 1 && columns_.size() > 1 && row.cells.back().empty();
      const size_t score = count_names(row) + (names_a_label(row) ? columns_.size() : 0);
      if (is_title || score < best_score) continue;
      best = i;
      best_score = score;
    }
    return best;
  }

  // Taking it for a title would lose its names, and hide a comma too many in every sample.
  void refuse_ill_fitting_header(const CsvRow& row) const {
    const size_t names = row.cells.size();
    const size_t width = columns_.size();
    const bool is_all_names = count_empty_cells(row) == 0 && contents_of(row).numbers == 0;
    if (names > 1 && is_all_names && (names + 1 == width || names == width + 1)) {
      fail<InputError>("line ", row.line, " has ", names, " names, but the rows below it have ",
                       count_of(width, "value"), "; give each column a name, or remove that line");
    }
  }

  // pandas heads columns that have no names with their numbers, after an empty cell for the rows' numbers.
  bool numbers_the_columns(const CsvRow& row, const CsvRow& next_row) const {
    if (row.cells.size() != columns_.size() || has_known_class(row)) return false;
    const bool has_index = row.cells[0].empty() && next_row.cells[0] == "0";
    // A shorter row such as 0,1,2 is too likely a sample.
    constexpr size_t kFewestNumberedColumns = 4;
    if (!has_index && row.cells.size() < kFewestNumberedColumns) return false;
    bool differs_from_samples = has_index;
    const size_t first_numbered = has_index ? 1 : 0;
    for (size_t i = first_numbered; i < row.cells.size(); ++i) {
      const size_t place = i - first_numbered;
      const std::string& cell = row.cells[i];
      const bool is_name = place >= 2 && !is_number_cell(cell) && !is_missing_value(cell);
      if (cell != join(place) && !is_name) return false;
      differs_from_samples |=
          is_name || columns_[i].has_fractions || static_cast<double>(place) > columns_[i].most;
    }
    if (!differs_from_samples) {
      fail<InputError>("line ", row.line,
                       " could be a sample or number the columns; give the table a header of words");
    }
    return true;
  }

  const TableLayout& layout_;
  std::vector<ColumnValues> columns_;
  /// Of the rows at the top, as far as they have been looked at.
  std::vector<CsvPosition> row_starts_ = {CsvPosition()};
};

}  // namespace

TableStart find_table_start(const TableLayout& layout) {
  if (layout.row_count == 0) fail<InputError>("it has no rows of numbers");
  return StartFinder(layout).find();
}

}  // namespace hr
