// The values that attributes hold, and how a program's own types map to them.
#pragma once

#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "graph/tensor.h"

namespace hr::compat {

using Attr = std::variant<bool, int64_t, float, ge::AscendString, ge::DataType, ge::Tensor, std::vector<bool>,
                          std::vector<int64_t>, std::vector<float>, std::vector<ge::AscendString>,
                          std::vector<ge::DataType>, std::vector<std::vector<int64_t>>>;

/// `value` as the alternative of Attr that holds its type.
template <class T>
auto stored(const T& value) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, ge::DataType> || std::is_same_v<T, ge::Tensor>) {
    return value;
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<float>(value);
  } else if constexpr (std::is_convertible_v<const T&, ge::AscendString>) {
    return ge::AscendString(value);
  } else {
    using Item = typename T::value_type;
    std::vector<decltype(stored(std::declval<Item>()))> items;
    for (const auto& item : value) items.push_back(stored<Item>(item));
    return items;
  }
}

template <class T>
using Stored = decltype(stored(std::declval<T>()));

/// The inverse of `stored`.
template <class T>
T restored(const Stored<T>& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value.GetString();
  } else if constexpr (std::is_same_v<T, Stored<T>> || std::is_scalar_v<T>) {
    return static_cast<T>(value);
  } else {
    T items;
    for (const auto& item : value) items.push_back(restored<typename T::value_type>(item));
    return items;
  }
}

}  // namespace hr::compat
