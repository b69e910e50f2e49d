#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace hr {

/// A row for each value of an enum, laid out at compile time. `row_of` is a switch that gives an optional
/// row, so the compiler names any value that has none. The values must count up from 0.
template <class Enum, auto row_of>
class EnumTable {
 public:
  using Row = typename decltype(row_of(Enum{}))::value_type;

  constexpr EnumTable() {
    for (size_t i = 0; i < kSize; ++i) {
      keys_[i] = static_cast<Enum>(i);
      rows_[i] = *row_of(keys_[i]);
    }
  }

  constexpr const Row& operator[](Enum key) const { return rows_[static_cast<size_t>(key)]; }
  /// False for a number from a damaged file.
  constexpr bool contains(Enum key) const { return static_cast<size_t>(key) < kSize; }
  constexpr std::span<const Enum> keys() const { return keys_; }

 private:
  static constexpr size_t kSize = [] {
    size_t size = 0;
    while (row_of(static_cast<Enum>(size))) ++size;
    return size;
  }();

  std::array<Enum, kSize> keys_ = {};
  std::array<Row, kSize> rows_ = {};
};

}  // namespace hr
