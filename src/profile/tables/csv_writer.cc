#include "profile/tables/csv_writer.h"

#include <fmt/format.h>

#include <cmath>
#include <iterator>

#include "base/text.h"

namespace hr::profile {

static bool looks_like_formula(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  return first != std::string_view::npos && first == text.find_first_of("=+-@");
}

CsvWriter::CsvWriter(const std::filesystem::path& path, std::string_view device_id, std::string_view columns)
    : file_(path), device_id_(device_id), buffer_(join("Device_id,", columns)) {}

void CsvWriter::add_row(std::initializer_list<CsvCell> cells) {
  constexpr size_t kLargestBuffer = 1 << 16;
  if (buffer_.size() > kLargestBuffer) {
    file_.write(buffer_);
    buffer_.clear();
  }
  buffer_ += '\n';
  buffer_ += device_id_;
  add_cells(cells);
}

void CsvWriter::add_cells(std::initializer_list<CsvCell> cells) {
  for (const CsvCell& cell : cells) append_cell(cell);
}

void CsvWriter::add_not_measured(int count) {
  for (int i = 0; i < count; ++i) append_cell(kNotMeasured);
}

void CsvWriter::commit() {
  file_.write(buffer_ + '\n');
  file_.commit();
}

void CsvWriter::append_cell(const CsvCell& cell) {
  buffer_ += ',';
  const auto* number = std::get_if<double>(&cell.value);
  if (number != nullptr && std::isfinite(*number)) {
    fmt::format_to(std::back_inserter(buffer_), "{:.3f}", *number);
  } else if (const auto* integer = std::get_if<int64_t>(&cell.value)) {
    fmt::format_to(std::back_inserter(buffer_), "{}", *integer);
  } else if (const auto* text = std::get_if<std::string_view>(&cell.value)) {
    append_text(printable(*text));
  } else {
    buffer_ += "N/A";
  }
}

void CsvWriter::append_text(std::string_view text) {
  const bool needs_quotes = text.find_first_of(",;\"") != std::string_view::npos;
  if (needs_quotes) buffer_ += '"';
  // Names come from model files, and a spreadsheet must not run them.
  if (looks_like_formula(text)) buffer_ += '\'';
  for (const char letter : text) buffer_.append(letter == '"' ? 2 : 1, letter);
  if (needs_quotes) buffer_ += '"';
}

}  // namespace hr::profile
