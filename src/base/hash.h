#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hr {

/// 128 bits of XXH3: wide enough that equal digests are taken for equal contents.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  bool operator==(const Digest&) const = default;

  struct Hash {
    size_t operator()(const Digest& digest) const { return digest.low; }
  };
};

/// 32 hexadecimal digits.
std::string to_hex(const Digest& digest);

/// A digest of each block, computed on the pool. It does not depend on the number of threads.
std::vector<Digest> digests_of(std::span<const std::string_view> blocks, int threads);
Digest digest_of(std::string_view block, int threads = 1);

/// For tables of users' text. Each process has a seed of its own, so that no text can be made to collide.
struct TextHash {
  size_t operator()(std::string_view text) const;
};

/// Collects fields and hashes them in one go. `finish` leaves it ready for reuse.
class Hasher {
 public:
  void add_bytes(const void* data, size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }

  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Digest>
  void add(const T& value) { add_bytes(&value, sizeof(value)); }

  void add(const std::vector<int64_t>& values) {
    add(values.size());
    add_bytes(values.data(), values.size() * sizeof(int64_t));
  }

  void add(std::string_view text) {
    add(text.size());
    add_bytes(text.data(), text.size());
  }
  Digest finish();

 private:
  std::string bytes_;
};

}  // namespace hr
