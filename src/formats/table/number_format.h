// Deciding whether the mark in 1,400 or 1.400 is decimal, from the other numbers of the table.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace hr {

class NumberFormat {
 public:
  /// Takes note of the points and commas in a cell that is a number.
  void add(std::string_view number, size_t line);
  /// After all numbers are added. Throws InputError if one can still be read in two ways.
  void decide(char separator);
  /// After `decide`. Rewrites 1,400 as 1400 if the table marks thousands in that way.
  void remove_thousands_mark(std::string& cell) const;

 private:
  struct AmbiguousNumber {
    std::string text;
    size_t line;
  };
  /// How the table uses the point, or the comma.
  struct MarkUse {
    bool is_decimal = false;
    bool marks_thousands = false;
    std::optional<AmbiguousNumber> first_ambiguous;
  };

  MarkUse& use_of(char mark) { return mark == '.' ? point_ : comma_; }
  const MarkUse& use_of(char mark) const { return mark == '.' ? point_ : comma_; }
  void expect_one_reading(char mark, char separator) const;

  MarkUse point_;
  MarkUse comma_;
};

}  // namespace hr
