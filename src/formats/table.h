// Tables of numbers, as spreadsheets and scripts save them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

struct Table {
  struct Row {
    size_t line;
    std::vector<std::string> cells;
  };

  /// Finds the separator, and passes over a title, blank rows and a byte-order mark. Throws InputError.
  explicit Table(std::string_view bytes);
  /// Nothing unless it is a finite number. It may have a decimal comma.
  static std::optional<double> number_in(std::string cell);

  /// Empty if there is none.
  std::vector<std::string> header;
  /// At least one, and all of one length.
  std::vector<Row> rows;
};

}  // namespace hr
