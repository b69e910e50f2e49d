// Structs as bytes, for a reader that has the same build: no schema, and no migration.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

#include "base/fail.h"

/// Inside an archive's class: lists all the members of a struct, and stops compiling when it gains one.
#define HR_MEMBERS(Struct, ...)        \
  static auto members(Struct& value) { \
    auto& [__VA_ARGS__] = value;       \
    return std::tie(__VA_ARGS__);      \
  }

namespace hr::archive {

struct Writer {
  std::string written;

  void bytes(const void* data, size_t size) {
    if (size > 0) written.append(static_cast<const char*>(data), size);
  }
  size_t count(size_t number) { return bytes(&number, sizeof(number)), number; }
};

/// Throws Error on bytes that are cut off.
struct Reader {
  static constexpr size_t kMostAlternatives = 64;
  std::string_view rest;

  const char* take(size_t size) {
    if (size > rest.size()) fail<Error>("it is cut off");
    return std::exchange(rest, rest.substr(size)).data();
  }
  void bytes(void* data, size_t size) {
    if (size > 0) std::memcpy(data, take(size), size);
  }
  size_t count(size_t number) {
    bytes(&number, sizeof(number));
    if (number > rest.size() + kMostAlternatives) fail<Error>("it is damaged");
    return number;
  }
};

template <class... Kinds>
void choose(std::variant<Kinds...>& value, size_t index) {
  static_assert(sizeof...(Kinds) <= Reader::kMostAlternatives);
  size_t at = 0;
  if (index != value.index()) ((at++ == index ? void(value = Kinds{}) : void()), ...);
}

template <class Archive, class T>
concept HasOwnWay = requires(Archive& archive, T& value) {
  archive.own_way(value);
};

/// One description serves both directions: a Writer leaves values as they are, and a Reader sets them.
template <class Archive, class T>
void transfer(Archive& archive, T& value) {
  if constexpr (HasOwnWay<Archive, T>) {
    archive.own_way(value);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    archive.bytes(&value, sizeof(value));
  } else if constexpr (requires { value.resize(0); }) {
    using Item = typename T::value_type;
    value.resize(archive.count(value.size()));
    if constexpr (std::is_trivially_copyable_v<Item> && !HasOwnWay<Archive, Item>) {
      archive.bytes(value.data(), value.size() * sizeof(value[0]));
    } else {
      for (auto& item : value) transfer(archive, item);
    }
  } else if constexpr (requires { value.has_value(); }) {
    if (archive.count(value ? 1 : 0) > 0) transfer(archive, value ? *value : value.emplace());
  } else if constexpr (requires { value.index(); }) {
    choose(value, archive.count(value.index()));
    std::visit([&](auto& kind) { transfer(archive, kind); }, value);
  } else {
    std::apply([&](auto&... member) { (transfer(archive, member), ...); }, Archive::members(value));
  }
}

}  // namespace hr::archive
