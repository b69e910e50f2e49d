// The files of a cache folder. Readers take no lock, so they check all that they read.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "ir/attributes.h"

namespace hr::cache {

using Path = std::filesystem::path;

/// Its first `max_bytes`, or nothing unless it is an ordinary file that can be read. It does not count as a
/// use.
std::optional<std::string> read_file(const Path& path, size_t max_bytes = size_t{1} << 30);
/// Records a use in the file's time of access, if that is allowed.
void mark_used(const Path& path);

/// `weight/` and the name that goes with a digest.
std::string weight_name(const Digest& digest);
bool is_weight_name(const std::string& name);
/// The mapped file, if it is sound and was written under this name.
std::optional<Tensor> map_weight(const Path& folder, const std::string& name, const ir::Type& type,
                                 int threads);

/// The right to change a folder, which one thread of one process has at a time. A killed process loses
/// it. Everything here throws FileError.
class Writer {
 public:
  explicit Writer(Path folder);
  ~Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  const Path& folder() const { return folder_; }
  /// The file appears whole or not at all.
  void write(const std::string& name, std::string_view contents, std::string_view ending = {}) const;
  void write_weight(const std::string& name, const Tensor& tensor, int threads) const;
  /// Writes into a file that exists, and says whether that worked. It is not atomic, and does not throw.
  bool try_write_at(const std::string& name, size_t offset, std::string_view bytes) const;
  /// Also removes the folders that this leaves empty.
  void remove(const std::string& name) const;

 private:
  Path folder_;
  int lock_ = -1;
};

}  // namespace hr::cache
