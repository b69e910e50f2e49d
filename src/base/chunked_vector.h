#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

namespace hr {

/// A sequence whose items never move as it grows, like std::deque. But libstdc++'s deque gives each large
/// item a block of its own, so a walk through a long one misses the cache at every step.
template <class T>
class ChunkedVector {
  template <class Item>
  class Iterator;

 public:
  using value_type = T;

  ChunkedVector() = default;
  /// Item by item, since a copied chunk would lose its spare capacity.
  ChunkedVector(const ChunkedVector& other) {
    for (const T& item : other) push_back(item);
  }
  ChunkedVector(ChunkedVector&& other) noexcept = default;
  ChunkedVector& operator=(ChunkedVector other) noexcept {
    chunks_.swap(other.chunks_);
    return *this;
  }

  size_t size() const {
    return chunks_.empty() ? 0 : (chunks_.size() - 1) * kChunkSize + chunks_.back().size();
  }
  T& operator[](size_t index) { return chunks_[index / kChunkSize][index % kChunkSize]; }
  const T& operator[](size_t index) const { return chunks_[index / kChunkSize][index % kChunkSize]; }
  T& back() { return chunks_.back().back(); }
  const T& back() const { return chunks_.back().back(); }

  Iterator<T> begin() { return {this, 0}; }
  Iterator<T> end() { return {this, size()}; }
  Iterator<const T> begin() const { return {this, 0}; }
  Iterator<const T> end() const { return {this, size()}; }

  void push_back(const T& item) { chunk_with_room().push_back(item); }
  void push_back(T&& item) { chunk_with_room().push_back(std::move(item)); }

  void resize(size_t count) {
    while (size() > count) {
      chunks_.back().pop_back();
      if (chunks_.back().empty()) chunks_.pop_back();
    }
    while (size() < count) chunk_with_room().emplace_back();
  }

  /// For a walk that uses the items up. Those before `index` may be destroyed, and must not be read again.
  void release_before(size_t index) {
    if (index > 0 && index % kChunkSize == 0) chunks_[index / kChunkSize - 1] = std::vector<T>();
  }

 private:
  static constexpr size_t kChunkSize = 64;

  template <class Item>
  class Iterator {
   public:
    using value_type = T;
    using difference_type = ptrdiff_t;
    using Owner = std::conditional_t<std::is_const_v<Item>, const ChunkedVector, ChunkedVector>;

    Iterator() = default;
    Iterator(Owner* owner, size_t index) : owner_(owner), index_(index) {}

    Item& operator*() const { return (*owner_)[index_]; }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) {
      const Iterator before = *this;
      ++index_;
      return before;
    }
    bool operator==(const Iterator&) const = default;

   private:
    Owner* owner_ = nullptr;
    size_t index_ = 0;
  };

  std::vector<T>& chunk_with_room() {
    if (chunks_.empty() || chunks_.back().size() == kChunkSize) {
      std::vector<T> chunk;
      chunk.reserve(kChunkSize);
      chunks_.push_back(std::move(chunk));
    }
    return chunks_.back();
  }

  std::vector<std::vector<T>> chunks_;
};

}  // namespace hr
