#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hr {

/// Nothing unless all of `text` is one number that fits `T`.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T number = 0;
  const char* const end = text.data() + text.size();
  const auto [parsed_end, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || parsed_end != end) return std::nullopt;
  return number;
}

}  // namespace hr
