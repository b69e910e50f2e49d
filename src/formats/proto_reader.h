// Reading protobuf messages field by field.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hr {

/// protozero's reader, with the wire types checked: it only asserts them. Malformed input throws
/// protozero::exception.
class ProtoReader {
 public:
  explicit ProtoReader(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, skipping the current one if it was not read.
  bool next() {
    if (is_field_unread_) reader_.skip();
    is_field_unread_ = reader_.next();
    return is_field_unread_;
  }
  uint32_t field() const { return reader_.tag(); }

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string string() { return std::string(bytes()); }

  /// An int64_t (which serves for all varints), a float or a double.
  template <class T = int64_t>
  T number() {
    if constexpr (std::is_same_v<T, float>) return take(Wire::fixed32).get_float();
    if constexpr (std::is_same_v<T, double>) return take(Wire::fixed64).get_double();
    if constexpr (std::is_same_v<T, int64_t>) return take(Wire::varint).get_int64();
  }

  /// Visits the numbers of a repeated field, whether it is packed or not.
  template <class T, class Visit>
  void for_each_number(const Visit& visit) {
    if (reader_.wire_type() != Wire::length_delimited) {
      visit(number<T>());
      return;
    }
    const auto visit_all = [&](const auto& packed) {
      for (const T value : packed) visit(value);
    };
    protozero::pbf_reader& reader = take(Wire::length_delimited);
    if constexpr (std::is_same_v<T, float>) visit_all(reader.get_packed_float());
    if constexpr (std::is_same_v<T, double>) visit_all(reader.get_packed_double());
    if constexpr (std::is_same_v<T, int64_t>) visit_all(reader.get_packed_int64());
  }

  /// Appends a repeated field, whether it is packed or not.
  template <class T>
  void numbers(std::vector<T>& values) {
    if (reader_.wire_type() != Wire::length_delimited) {
      values.push_back(number<T>());
      return;
    }
    const std::string_view packed = bytes();
    if constexpr (std::is_integral_v<T>) {
      for (const char* at = packed.begin(); at != packed.end();) {
        values.push_back(static_cast<T>(protozero::decode_varint(&at, packed.end())));
      }
    } else if (packed.size() % sizeof(T) != 0) {
      throw protozero::invalid_length_exception();
    } else if (!packed.empty()) {
      const size_t old_size = values.size();
      values.resize(old_size + packed.size() / sizeof(T));
      std::memcpy(values.data() + old_size, packed.data(), packed.size());
    }
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    is_field_unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool is_field_unread_ = false;
};

/// The value of a field that occurs once; the last one wins, as protobuf has it.
inline std::optional<std::string_view> find_bytes(std::string_view message, uint32_t field) {
  std::optional<std::string_view> found;
  for (ProtoReader in(message); in.next();) {
    if (in.field() == field) found = in.bytes();
  }
  return found;
}

}  // namespace hr
