#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

/// A zip archive in memory, which must outlive this. All of it throws InputError on damage.
class ZipReader {
 public:
  /// `remedy` ends the message about damage.
  ZipReader(std::string_view bytes, std::string_view remedy);

  const std::vector<std::string>& names() const { return names_; }
  std::string read(size_t entry) const;

 private:
  struct Entry {
    uint64_t flags, method, checksum, packed_size, size, offset;
  };

  void expect(bool is_sound) const;
  std::string_view part(std::string_view bytes, uint64_t at, uint64_t size) const;
  uint64_t number(std::string_view bytes, uint64_t at, size_t size) const;
  std::string_view add_entry(std::string_view directory);
  void inflate_into(std::string& bytes, std::string_view packed, size_t size) const;

  std::string_view bytes_, remedy_;
  std::vector<std::string> names_;
  std::vector<Entry> entries_;
};

}  // namespace hr
