// Building messages.
#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/tensor.h"

namespace hr {

/// Escapes control characters and invalid UTF-8, so that text from a file is safe to show.
std::string printable(std::string_view text);

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, DType dtype) { text += name_of(dtype); }
void append(std::string& text, double number);
/// A template, so that strings do not convert to a Dim.
template <std::same_as<Dim> T>
void append(std::string& text, const T& dim) {
  if (dim.size) {
    text += std::to_string(*dim.size);
  } else {
    text += dim.name.empty() ? "?" : printable(dim.name);
  }
}

template <std::integral T>
void append(std::string& text, T number) {
  text += std::to_string(number);
}

template <class T>
void append(std::string& text, const std::vector<T>& items) {
  constexpr size_t kMaxShown = 256;
  text += '[';
  for (size_t i = 0; i < items.size() && i < kMaxShown; ++i) {
    if (i > 0) text += ", ";
    append(text, items[i]);
  }
  text += items.size() > kMaxShown ? ", ...]" : "]";
}

/// The parts one after another, as text.
template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

bool is_utf8(std::string_view text);
/// `printable`, in double quotes.
std::string quote(std::string_view text);
/// `"a", "b", "c"`
std::string quote_all(std::span<const std::string> texts);
/// `; did you mean "size"?` with the nearest of `known`, or all of them if none is near.
std::string suggest(std::string_view wrong, std::span<const std::string> known);
/// From text such as "500M" or "8GB", in powers of 1024. `role` names it in the InputError.
int64_t parse_size(std::string_view text, std::string_view role);

/// The number with the fewest digits that rounds to this float.
double as_written(float number);
/// "1 input", "2 inputs"
std::string count_of(size_t count, std::string_view noun);
/// " and 2 more", to follow the first of `count` things. Empty for one.
std::string and_others(size_t count);
/// "float32 [batch, 3]"
std::string describe(const TensorSpec& spec);

}  // namespace hr
