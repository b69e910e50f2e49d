// What the operators on text share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/string_table.h"

namespace re2 {
class RE2;
}

namespace hr::lower {

/// A regular expression in RE2's syntax, as the standard says. One search takes linear time on any text.
class Regex {
 public:
  /// Throws ModelError.
  explicit Regex(std::string_view pattern);

  bool matches_all_of(std::string_view text) const;
  /// The longest of the first matches that start at `from` or later. It is a part of `text`.
  std::optional<std::string_view> find(std::string_view text, size_t from) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

/// The text of element `index`. Throws InputError unless it is UTF-8.
std::string_view utf8_element(std::span<const int64_t> ids, int64_t index, const StringTable& strings);

/// Lists of ids, one for each element of a tensor, which become a new last axis.
class TokenRows {
 public:
  void add(int64_t id) { ids_.push_back(id); }
  void end_row() { ends_.push_back(std::ssize(ids_)); }

  std::vector<int64_t> lengths() const;
  /// `shape` is that of the rows. Those that are shorter than the longest end with `padding`.
  Tensor padded(Shape shape, int64_t padding) const;

 private:
  std::vector<int64_t> ids_;
  std::vector<int64_t> ends_;
};

}  // namespace hr::lower
