#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

/// A zip archive in memory, which must outlive this. All of it throws InputError on damage.
class ZipReader {
 public:
  /// `remedy` ends the message about damage.
  ZipReader(std::string_view bytes, std::string_view remedy);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  const std::vector<std::string>& names() const { return names_; }
  std::string read(size_t entry) const;

  /// What minizip reads from.
  struct Cursor {
    std::string_view bytes;
    uint64_t at = 0;
  };

 private:
  struct Place {
    uint64_t offset, number;
  };
  void expect(bool is_sound) const;

  Cursor cursor_;
  std::string_view remedy_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  std::vector<std::string> names_;
  std::vector<Place> places_;
};

}  // namespace hr
