// Splitting delimited text into rows of cells, with libcsv.
#pragma once

#include <csv.h>

#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

struct CsvRow {
  /// The number of cells up to the last one that is not empty.
  size_t filled_width() const;

  /// The line that the row starts on, from 1.
  size_t line = 0;
  /// Without their quotes and the blanks around them.
  std::vector<std::string> cells;
};

/// The start of a line.
struct CsvPosition {
  size_t offset = 0;
  size_t line = 1;
};

/// Reads one row at a time. Lines may end with LF, CRLF or CR.
class CsvReader {
 public:
  /// `text` has no NUL, and must outlive the reader. If `separator` is a space, several count as one.
  CsvReader(std::string_view text, char separator, CsvPosition start = {});
  ~CsvReader();
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;

  /// The next row that is not blank, which is valid until the next call. Null at the end of the text, and at
  /// a quotation mark that is never closed.
  CsvRow* next();
  /// Where the next row is read from.
  CsvPosition position() const { return position_; }
  /// The line of the row with the unclosed quotation mark, if reading has stopped at one.
  std::optional<size_t> unclosed_quote_line() const { return unclosed_quote_line_; }

 private:
  void start_parser(char quote);
  std::string_view take_line();
  bool parse_line(std::string_view line);
  void read_row();
  static void on_cell(void* data, size_t size, void* self) noexcept;
  static void on_row_end(int terminator, void* self) noexcept;

  const std::string_view text_;
  const char separator_;
  CsvPosition position_;
  csv_parser parser_ = {};
  CsvRow row_;
  bool is_row_complete_ = false;
  /// An exception must not pass through libcsv, so it waits here.
  std::exception_ptr callback_error_;
  std::optional<size_t> unclosed_quote_line_;
};

}  // namespace hr
