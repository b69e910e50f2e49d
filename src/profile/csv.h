#pragma once

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "base/file.h"
#include "base/text.h"

namespace hr::profile {

inline constexpr std::nullopt_t kNotMeasured = std::nullopt;

/// A table whose first column is `Device_id`. What is absent or not finite is written as N/A.
class Csv {
 public:
  /// `columns` are the others, with commas between them.
  Csv(const std::filesystem::path& path, std::string_view device, std::string_view columns)
      : file_(path), device_(device), text_(join("Device_id,", columns)) {}

  template <class... Cells>
  Csv& row(const Cells&... cells) {
    if (text_.size() > 1 << 16) file_.write(text_), text_.clear();
    text_ += '\n', text_ += device_;
    return more(cells...);
  }
  template <class... Cells>
  Csv& more(const Cells&... cells) {
    return ((text_ += ',', add(cells)), ...), *this;
  }
  Csv& not_measured(int count) {
    for (; count > 0; --count) more(kNotMeasured);
    return *this;
  }
  void commit() { file_.write(text_ + '\n'), file_.commit(); }

 private:
  void add(std::nullopt_t) { text_ += "N/A"; }
  template <class T>
  void add(const std::optional<T>& value) {
    value ? add(*value) : add(kNotMeasured);
  }
  template <std::integral T>
  void add(T number) {
    fmt::format_to(std::back_inserter(text_), "{}", number);
  }
  void add(double number) {
    std::isfinite(number) ? void(fmt::format_to(std::back_inserter(text_), "{:.3f}", number))
                          : add(kNotMeasured);
  }

  void add(std::string_view given) {
    const std::string text = printable(given);
    const bool needs_quotes = text.find_first_of(",;\"") != std::string::npos;
    if (needs_quotes) text_ += '"';
    // A spreadsheet would take it for a formula.
    if (const size_t first = text.find_first_not_of(' ');
        first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string::npos)
      text_ += '\'';
    for (const char letter : text) text_.append(letter == '"' ? 2 : 1, letter);
    if (needs_quotes) text_ += '"';
  }

  AtomicFile file_;
  const std::string_view device_;
  std::string text_;
};

}  // namespace hr::profile
