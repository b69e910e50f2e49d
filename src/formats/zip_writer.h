// Writing zip archives, with libzip.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hr {

struct ZipEntry {
  std::string name;
  /// The contents are these, one after another.
  std::vector<std::string_view> parts;
};

/// Saves the entries without compression, as an AtomicFile. Throws FileError.
void write_zip(const std::filesystem::path& path, std::span<const ZipEntry> entries);

}  // namespace hr
