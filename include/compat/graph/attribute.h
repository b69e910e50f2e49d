// The values that attributes hold, and how a program's own types map to them.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "graph/tensor.h"

namespace hr {
namespace compat {

template <template <class...> class List>
using WithAttrTypes =
    List<bool, int64_t, float, ge::AscendString, ge::DataType, ge::Tensor, std::vector<bool>,
         std::vector<int64_t>, std::vector<float>, std::vector<ge::AscendString>, std::vector<ge::DataType>,
         std::vector<std::vector<int64_t>>>;

/// Points to a value of one of those types. These headers are C++11, which has no std::variant.
struct AttrPointer {
  template <class... Types>
  struct TypeList {};

  template <class T>
  explicit AttrPointer(T* value) : type_index(index_in(value, WithAttrTypes<TypeList>())), address(value) {}

  size_t type_index;
  void* address;

 private:
  template <class T, class... Rest>
  static size_t index_in(T*, TypeList<T, Rest...>) {
    return 0;
  }
  template <class T, class First, class... Rest>
  static size_t index_in(T* value, TypeList<First, Rest...>) {
    return 1 + index_in(value, TypeList<Rest...>());
  }
};

/// `Type` is the one of those types that holds a `T`. This is the case of a list.
template <class T, class Enable = void>
struct AttrStorage {
  using Item = AttrStorage<typename T::value_type>;
  using Type = std::vector<typename Item::Type>;

  static Type store(const T& list) {
    Type items;
    for (const auto& item : list) items.push_back(Item::store(item));
    return items;
  }
  static T restore(const Type& items) {
    T list;
    for (const auto& item : items) list.push_back(Item::restore(item));
    return list;
  }
};

template <class T, class Held>
struct CastingStorage {
  using Type = Held;
  static Held store(const T& value) { return static_cast<Held>(value); }
  static T restore(const Held& held) { return static_cast<T>(held); }
};

template <class T>
struct AttrStorage<T, typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type>
    : CastingStorage<T, int64_t> {};
template <class T>
struct AttrStorage<T, typename std::enable_if<std::is_floating_point<T>::value>::type>
    : CastingStorage<T, float> {};
template <>
struct AttrStorage<bool> : CastingStorage<bool, bool> {};
template <>
struct AttrStorage<ge::DataType> : CastingStorage<ge::DataType, ge::DataType> {};
template <>
struct AttrStorage<ge::Tensor> : CastingStorage<ge::Tensor, ge::Tensor> {};

template <class T>
struct AttrStorage<T, typename std::enable_if<std::is_convertible<const T&, ge::AscendString>::value>::type> {
  using Type = ge::AscendString;
  static Type store(const ge::AscendString& text) { return text; }
  // A template, since a function cannot even be declared to give an array of char.
  template <class Text = T>
  static Text restore(const Type& text) {
    return Text(text.GetString(), text.GetLength());
  }
};

template <class T>
using Stored = typename AttrStorage<T>::Type;

}  // namespace compat
}  // namespace hr
