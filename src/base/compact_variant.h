#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <variant>

namespace hr {

/// A value on the heap that is copied like any other value.
template <class T>
class Box {
 public:
  Box() : Box(T{}) {}
  explicit Box(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Box(const Box& other) : Box(*other) {}
  Box(Box&& other) noexcept = default;
  Box& operator=(Box other) noexcept {
    value_.swap(other.value_);
    return *this;
  }

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }

 private:
  std::unique_ptr<T> value_;
};

/// Like std::variant, but large alternatives are kept on the heap, so that the small ones do not pay for
/// their size. Assigning to it ends all references to its value.
template <class... Kinds>
class CompactVariant {
  static constexpr size_t kMaxInlineBytes = 32;
  template <class T>
  using Stored = std::conditional_t<sizeof(T) <= kMaxInlineBytes, T, Box<T>>;

 public:
  using Storage = std::variant<Stored<Kinds>...>;

  CompactVariant() = default;
  template <class T>
  requires(std::is_same_v<T, Kinds> || ...) CompactVariant(T value) : storage_(Stored<T>(std::move(value))) {}

  template <class T>
  T& get() {
    return unbox(std::get<Stored<T>>(storage_));
  }
  template <class T>
  const T& get() const {
    return unbox(std::get<Stored<T>>(storage_));
  }
  template <class T>
  T* get_if() {
    return std::holds_alternative<Stored<T>>(storage_) ? &get<T>() : nullptr;
  }
  template <class T>
  const T* get_if() const {
    return std::holds_alternative<Stored<T>>(storage_) ? &get<T>() : nullptr;
  }
  auto visit(auto&& visitor) const {
    return std::visit([&](const auto& stored) { return visitor(unbox(stored)); }, storage_);
  }

  /// For archives.
  Storage& storage() { return storage_; }

 private:
  template <class T>
  static auto& unbox(T& stored) {
    if constexpr ((std::is_same_v<std::remove_const_t<T>, Kinds> || ...)) {
      return stored;
    } else {
      return *stored;
    }
  }

  Storage storage_;
};

}  // namespace hr
