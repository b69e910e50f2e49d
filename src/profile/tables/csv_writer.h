// Writing one of a profile's CSV tables.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/file.h"

namespace hr::profile {

inline constexpr std::nullopt_t kNotMeasured = std::nullopt;

/// A number, or a view of text. What is absent or not finite is written as N/A.
struct CsvCell {
  CsvCell(std::nullopt_t) {}
  template <std::integral Integer>
  CsvCell(Integer number) : value(static_cast<int64_t>(number)) {}
  CsvCell(std::optional<int64_t> number) {
    if (number) value = *number;
  }
  CsvCell(double number) : value(number) {}
  CsvCell(const char* text) : value(std::string_view(text)) {}
  CsvCell(const std::string& text) : value(std::string_view(text)) {}

  std::variant<std::monostate, int64_t, double, std::string_view> value;
};

/// The values of the column `Device_id`, with which every table starts.
inline constexpr std::string_view kDeviceRows = "0";
inline constexpr std::string_view kHostRows = "host";

class CsvWriter {
 public:
  /// `columns` are those after `Device_id`, with commas between them.
  CsvWriter(const std::filesystem::path& path, std::string_view device_id, std::string_view columns);

  void add_row(std::initializer_list<CsvCell> cells);
  /// These two continue the last row.
  void add_cells(std::initializer_list<CsvCell> cells);
  void add_not_measured(int count);
  void commit();

 private:
  void append_cell(const CsvCell& cell);
  void append_text(std::string_view text);

  AtomicFile file_;
  const std::string_view device_id_;
  std::string buffer_;
};

}  // namespace hr::profile
