// Tables of numbers, as spreadsheets and scripts save them.
#pragma once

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

  /// Empty if there is none.
  std::vector<std::string> header;
  /// At least one, and all of one length. `number_in` reads their numbers.
  std::vector<Row> rows;
  /// The number in the file, from 1, of the first column that is kept.
  size_t first_column = 1;
};

}  // namespace hr
