#include "formats/table_header.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.h"
#include "formats/table_cells.h"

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

  /// Rather than the column's name.
  bool could_hold(double number) const {
    if (is_year(number)) return is_year(least) || (number >= least && number <= most);
    const double margin = std::max(std::abs(least), std::abs(most));
    return number != std::floor(number) || (number >= least - margin && number <= most + margin);
  }

  double least = INFINITY, most = -INFINITY;
  bool has_fractions = false;
  /// If it has no numbers.
  std::set<std::string_view> classes;
};

// What one row holds in the columns of numbers.
struct RowContents {
  /// Different ones: names differ, while a mark for missing values repeats.
  size_t words = 0;
  size_t numbers = 0;
  /// One of the numbers could be a value of its column.
  bool has_likely_value = false;
  bool has_repeated_word = false;
  /// A gap, an abbreviation such as "n.d.", or an amount.
  bool has_unlikely_name = false;
};

class StartFinder {
 public:
  StartFinder(std::span<const Table::Row> rows, size_t width) : rows_(rows), columns_(width) {
    // The later half, without any header that is repeated there.
    constexpr size_t kMostSampled = 1000;
    for (const Table::Row& row : rows.last(std::min((rows.size() + 1) / 2, kMostSampled))) {
      if (row.cells.size() == width && (&row == &rows.back() || row.cells != rows[0].cells))
        note_numbers(row);
    }
    if (!std::ranges::all_of(columns_, &ColumnValues::has_numbers)) note_classes();
  }

  TableStart find() const {
    if (std::ranges::none_of(columns_, &ColumnValues::has_numbers)) {
      // Names of classes, as a file of targets.
      if (columns_.size() == 1 && rows_.size() > 1 && is_label_name(rows_[0].cells[0])) return {0, 1};
      if (columns_.size() == 1) return {};
      fail<InputError>("it has no rows of numbers");
    }
    size_t first = 0;
    while (first + 1 < rows_.size() && !is_plain_sample(rows_[first])) ++first;
    while (first > 0 && is_damaged_sample(rows_[first - 1])) --first;
    if (const std::optional<size_t> header = best_header(first)) {
      size_t next = *header + 1;
      while (next < first && is_remark(rows_[next])) ++next;
      return {header, next};
    }
    if (first + 1 < rows_.size() && numbers_the_columns(rows_[first])) return {first, first + 1};
    if (first > 0) refuse_ill_fitting_header(rows_[first - 1]);
    return {std::nullopt, first};
  }

 private:
  void note_numbers(const Table::Row& row) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      ColumnValues& column = columns_[i];
      const std::optional<double> number = number_in(row.cells[i]);
      if (!number) continue;
      column.least = std::min(column.least, *number);
      column.most = std::max(column.most, *number);
      column.has_fractions |= row.cells[i].find_first_of(".,eE") != std::string::npos;
    }
  }

  // From all rows, since they may be sorted by class; but not from the first with numbers, which is in doubt.
  void note_classes() {
    const Table::Row* first = nullptr;
    for (const Table::Row& row : rows_) {
      const RowContents contents = contents_of(row);
      if (row.cells.size() != columns_.size() || contents.numbers == 0 || contents.words > 0) continue;
      if (first == nullptr) first = &row;
      if (row.cells == first->cells) continue;
      for (size_t i = 0; i < columns_.size(); ++i) {
        if (!columns_[i].has_numbers() && !is_gap(row.cells[i])) columns_[i].classes.insert(row.cells[i]);
      }
    }
  }

  RowContents contents_of(const Table::Row& row) const {
    RowContents contents;
    std::set<std::string_view> words;
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const ColumnValues* column = i < columns_.size() ? &columns_[i] : nullptr;
      if (column != nullptr && !column->has_numbers()) continue;
      const std::string& cell = row.cells[i];
      if (const std::optional<double> number = number_in(cell)) {
        ++contents.numbers;
        contents.has_likely_value |= column == nullptr || column->could_hold(*number);
      } else if (is_gap(cell)) {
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

  bool has_known_class(const Table::Row& row) const {
    for (size_t i = 0; i < std::min(row.cells.size(), columns_.size()); ++i) {
      if (columns_[i].classes.contains(row.cells[i])) return true;
    }
    return false;
  }

  bool names_a_label(const Table::Row& row) const {
    return std::ranges::any_of(row.cells, is_label_name) && !has_known_class(row);
  }

  // Only numbers and gaps stand where numbers belong.
  bool is_plain_sample(const Table::Row& row) const {
    const RowContents contents = contents_of(row);
    if (contents.words > 0 || names_a_label(row)) return false;
    if (contents.numbers > 0 || has_known_class(row)) return true;
    // A spreadsheet fills the row of a title with empty cells.
    const bool is_title =
        !is_gap(row.cells[0]) && std::ranges::count(row.cells, "") + 1 == std::ssize(row.cells);
    return !is_title && row.cells.size() == columns_.size();
  }

  // Units, or a comment. Other words under a header may stand for a sample's missing values.
  bool is_remark(const Table::Row& row) const {
    if (contents_of(row).numbers > 0) return false;
    return row.cells.size() != columns_.size() || std::ranges::any_of(row.cells, is_unit);
  }

  // A header may have a few numbers among its names, and a title may hold one.
  bool is_damaged_sample(const Table::Row& row) const {
    const RowContents contents = contents_of(row);
    if (has_known_class(row) && (contents.words == 1 || contents.numbers > 0)) return true;
    if (names_a_label(row)) return false;
    const size_t names = count_names(row);
    if (contents.numbers == 0) return names == 1 && contents.has_repeated_word && !is_remark(row);
    if (row.cells.size() < columns_.size() && !number_in(row.cells[0]))
      return contents.numbers > contents.words;

    const bool has_odd_name = contents.has_repeated_word || contents.has_unlikely_name;
    // A sample hardly has three different words for its missing values.
    if (contents.words >= 3 && contents.words > contents.numbers)
      return has_odd_name && contents.has_likely_value;
    return names < std::max<size_t>(contents.numbers, 2) || has_odd_name || contents.has_likely_value;
  }

  // Different ones, in all columns.
  static size_t count_names(const Table::Row& row) {
    std::set<std::string_view> names;
    for (const std::string& cell : row.cells) {
      if (!cell.empty() && !is_amount(cell)) names.insert(cell);
    }
    return names.size();
  }

  // Of the rows above the samples, the one with the most names. The others are titles, or units.
  std::optional<size_t> best_header(size_t first_sample) const {
    std::optional<size_t> best;
    size_t most_names = 0;
    for (size_t i = 0; i < first_sample; ++i) {
      const std::vector<std::string>& cells = rows_[i].cells;
      std::set<std::string_view> texts(cells.begin(), cells.end());
      texts.erase("");
      const bool is_title = texts.size() == 1 && columns_.size() > 1 && cells.back().empty();
      const size_t score = count_names(rows_[i]) + (names_a_label(rows_[i]) ? columns_.size() : 0);
      if (cells.size() != columns_.size() || is_title || score < most_names) continue;
      best = i;
      most_names = score;
    }
    return best;
  }

  // Taking it for a title would lose its names, and hide a comma too many in every sample.
  void refuse_ill_fitting_header(const Table::Row& row) const {
    const size_t names = row.cells.size(), width = columns_.size();
    const bool is_all_names = std::ranges::count(row.cells, "") == 0 && contents_of(row).numbers == 0;
    if (names > 1 && is_all_names && (names + 1 == width || names == width + 1)) {
      fail<InputError>("line ", row.line, " has ", names, " names, but the rows below it have ",
                       count_of(width, "value"), "; give each column a name, or remove that line");
    }
  }

  // pandas heads columns that have no names with their numbers, after an empty cell for the rows' numbers.
  bool numbers_the_columns(const Table::Row& row) const {
    if (row.cells.size() != columns_.size() || has_known_class(row)) return false;
    const bool has_index = row.cells[0].empty() && (&row + 1)->cells[0] == "0";
    if (!has_index && row.cells.size() < 4) return false;
    bool differs_from_samples = has_index;
    for (size_t i = has_index ? 1 : 0, place = 0; i < row.cells.size(); ++i, ++place) {
      const std::string& cell = row.cells[i];
      const bool is_name = place >= 2 && !number_in(cell) && !is_gap(cell);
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

  const std::span<const Table::Row> rows_;
  std::vector<ColumnValues> columns_;
};

}  // namespace

TableStart find_table_start(std::span<const Table::Row> rows, size_t width) {
  if (rows.empty()) fail<InputError>("it has no rows of numbers");
  return StartFinder(rows, width).find();
}

}  // namespace hr
