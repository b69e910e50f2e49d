// FlatBuffers' tables, read by slot. The verifier checks each field before it is read, so no schema is
// compiled in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace hr::tflite {

class FlatBuffer;

/// The four letters that name a flatbuffer's schema. Empty if it is too short to have them.
inline std::string_view identifier_of(std::string_view bytes) {
  return bytes.size() >= 8 ? bytes.substr(4, 4) : "";
}

/// A table that is absent has only default values. Reading throws ModelError if the buffer is damaged.
class FlatTable {
 public:
  FlatTable() = default;
  /// `bytes` must be aligned, and outlive all tables.
  static FlatTable root_of(std::string_view bytes);
  explicit operator bool() const { return start_ != nullptr; }

  template <class T>
  T number(int slot, T fallback = {}) const {
    T value = fallback;
    if (const void* field = find(slot, sizeof(T))) std::memcpy(&value, field, sizeof(T));
    return value;
  }
  bool flag(int slot, bool fallback = false) const { return number<uint8_t>(slot, fallback ? 1 : 0) != 0; }
  /// A vector or a string, in place.
  std::string_view bytes(int slot, size_t element_size = 1) const;
  std::string text(int slot) const;
  /// A copy of a vector of `Stored`.
  template <class Stored, class Wide = int64_t>
  std::vector<Wide> numbers(int slot) const {
    const std::string_view all = bytes(slot, sizeof(Stored));
    spend(all.size());
    std::vector<Stored> stored(all.size() / sizeof(Stored));
    all.copy(reinterpret_cast<char*>(stored.data()), all.size());
    return {stored.begin(), stored.end()};
  }
  FlatTable table(int slot) const;
  std::vector<FlatTable> tables(int slot) const;

  /// Many fields can point to the same data, so a small file can stand for a huge model. This counts the
  /// bytes that are copied, and throws ModelError once they are far more than the file has.
  void spend(size_t bytes) const;

  /// Where the table, a field of `size` bytes and an offset's target are. Each is null if it is absent.
  const uint8_t* start() const { return start_; }
  const uint8_t* find(int slot, size_t size) const;
  const uint8_t* follow(const uint8_t* offset) const;

 private:
  FlatTable(std::shared_ptr<FlatBuffer> buffer, const uint8_t* start);

  std::shared_ptr<FlatBuffer> buffer_;
  const uint8_t* start_ = nullptr;
};

}  // namespace hr::tflite
