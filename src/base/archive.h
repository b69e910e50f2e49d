// Structs as bytes, for a reader that has the same build: no schema, and no migration.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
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
  size_t count(size_t number) {
    bytes(&number, sizeof(number));
    return number;
  }
};

/// Throws Error on bytes that are cut off.
struct Reader {
  static constexpr size_t kMaxAlternatives = 64;
  std::string_view rest;

  const char* take(size_t size) {
    if (size > rest.size()) fail<Error>("it is cut off");
    const char* start = rest.data();
    rest.remove_prefix(size);
    return start;
  }
  void bytes(void* data, size_t size) {
    if (size > 0) std::memcpy(data, take(size), size);
  }
  /// A length, or a variant's index. Neither can be much larger than what is left to read.
  size_t count(size_t number) {
    bytes(&number, sizeof(number));
    if (number > rest.size() + kMaxAlternatives) fail<Error>("it is damaged");
    return number;
  }
};

/// Makes a variant hold its alternative of that index, unless it does already.
template <size_t kFirst = 0, class... Kinds>
void select_alternative(std::variant<Kinds...>& value, size_t index) {
  static_assert(sizeof...(Kinds) <= Reader::kMaxAlternatives);
  if constexpr (kFirst < sizeof...(Kinds)) {
    if (index == value.index()) return;
    if (index == kFirst) {
      value = std::variant_alternative_t<kFirst, std::variant<Kinds...>>{};
      return;
    }
    select_alternative<kFirst + 1>(value, index);
  }
}

template <class Archive, class T>
concept HasCustomTransfer = requires(Archive& archive, T& value) {
  archive.transfer_custom(value);
};

/// One description serves both directions: a Writer leaves values as they are, and a Reader sets them.
template <class Archive, class T>
void transfer(Archive& archive, T& value) {
  if constexpr (HasCustomTransfer<Archive, T>) {
    archive.transfer_custom(value);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    archive.bytes(&value, sizeof(value));
  } else if constexpr (requires { value.resize(0); }) {
    using Item = typename T::value_type;
    value.resize(archive.count(value.size()));
    if constexpr (std::is_trivially_copyable_v<Item> && !HasCustomTransfer<Archive, Item>) {
      archive.bytes(value.data(), value.size() * sizeof(value[0]));
    } else {
      for (auto& item : value) transfer(archive, item);
    }
  } else if constexpr (requires { value.has_value(); }) {
    const bool is_present = archive.count(value ? 1 : 0) > 0;
    if (!is_present) return;
    if (!value) value.emplace();
    transfer(archive, *value);
  } else if constexpr (requires { *value; }) {
    transfer(archive, *value);
  } else if constexpr (requires { value.storage(); }) {
    transfer(archive, value.storage());
  } else if constexpr (requires { value.index(); }) {
    select_alternative(value, archive.count(value.index()));
    std::visit([&](auto& kind) { transfer(archive, kind); }, value);
  } else {
    std::apply([&](auto&... member) { (transfer(archive, member), ...); }, Archive::members(value));
  }
}

}  // namespace hr::archive
