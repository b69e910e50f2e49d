// The library's form of an attribute's value.
#pragma once

#include <cstddef>
#include <variant>

#include "graph/attribute.h"

namespace hr::compat {

using Attr = WithAttrTypes<std::variant>;

template <size_t kIndex = 0>
Attr read_attr(const AttrPointer& pointer) {
  if constexpr (kIndex + 1 < std::variant_size_v<Attr>) {
    if (pointer.type_index != kIndex) return read_attr<kIndex + 1>(pointer);
  }
  using Type = std::variant_alternative_t<kIndex, Attr>;
  return Attr(std::in_place_index<kIndex>, *static_cast<const Type*>(pointer.address));
}

/// `value` must have the type that is pointed to.
inline void write_attr(const AttrPointer& pointer, const Attr& value) {
  std::visit([&]<class T>(const T& held) { *static_cast<T*>(pointer.address) = held; }, value);
}

}  // namespace hr::compat
