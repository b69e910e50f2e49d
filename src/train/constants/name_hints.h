// What a stored tensor's name suggests. Converters replace names, so a hint only breaks a tie.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace hr::train {

enum class NameHint : uint8_t {
  kNone,
  kWeight,
  /// What PyTorch calls a buffer: state that is not trained.
  kBuffer,
  /// An exporter has made the name up, as it does for a number in the program's text.
  kLiteral,
};

NameHint hint_in(std::string_view name);
/// Whether one of `words` is a word of the last part of the name, whatever its case.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words);
/// Whether it names a mean, a deviation or a variance.
bool names_a_statistic(std::string_view name);

}  // namespace hr::train
