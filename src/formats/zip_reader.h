// Reading zip archives, with libzip.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;

namespace hr {

/// A zip archive in memory, which must outlive the reader. Everything here throws InputError on damage.
class ZipReader {
 public:
  /// `remedy` ends the messages about damage, and says how to get a sound archive.
  ZipReader(std::string_view bytes, std::string_view remedy);

  const std::vector<std::string>& names() const { return names_; }
  /// The contents of the entry at this index of `names`.
  std::string read(size_t index) const;

 private:
  [[noreturn]] void refuse_as_damaged() const;

  std::string remedy_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> names_;
};

}  // namespace hr
