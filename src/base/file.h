// Reading whole files, and the one way in which they are saved.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace hr {

/// The contents of a file: mapped if it is large, and copied if it is small or a pipe.
class FileBytes {
 public:
  /// Throws FileError.
  explicit FileBytes(const std::filesystem::path& path);
  ~FileBytes();
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;

  std::string_view bytes() const { return bytes_; }
  bool is_mapped() const { return mapping_ != nullptr; }

  /// Whether the mapping no longer shows what was opened. What has been cut off a mapped file reads as zeros,
  /// so ask after each read.
  bool has_changed() const;
  /// Throws ModelError if it has changed.
  void check_unchanged() const;
  /// The same for a file of data, with an InputError that leaves naming the file to the caller.
  void check_read_whole() const;
  /// Whether nothing at all has happened to the file. Unlike its date, this cannot be set back.
  bool is_untouched() const;
  /// Ends a read of part of a mapping: throws as `check_unchanged` does, and lets the system take back the
  /// pages. They can still be read again.
  void release_pages(const void* data, size_t size) const;
  bool contains(const void* data) const;

 private:
  class Mapping;
  std::unique_ptr<Mapping> mapping_;
  std::unique_ptr<char, void (*)(void*)> copy_;
  std::string_view bytes_;
};

/// A file that appears whole or not at all: until `commit`, a failure or a kill leaves the old one as it was.
/// The new file keeps the old one's permissions, and its owner where that is allowed. Links are followed, and
/// a pipe or a device is written to. Everything here throws FileError.
class AtomicFile {
 public:
  enum class Kind : uint8_t {
    kUserFile,
    /// Is checked when it is read, so it does not wait for the disk, and replaces whatever has its name.
    kCacheFile,
  };

  explicit AtomicFile(const std::filesystem::path& path, Kind kind = Kind::kUserFile);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Takes the permissions and the owner of that file instead, if it exists.
  void copy_access_from(const std::filesystem::path& other);
  void write(std::string_view bytes);
  /// Meets a full disk now. `commit` does this too.
  void flush();
  /// Puts the contents at another path too, unless something is there already. Says whether it did.
  bool try_save_as(const std::filesystem::path& other);
  void commit();

 private:
  std::FILE* stream() const { return file_.get(); }
  void create_temporary(bool is_private);
  void copy_contents_to(int descriptor, const std::filesystem::path& name);
  bool try_link_as(const std::filesystem::path& name) const;

  const std::filesystem::path path_;
  const Kind kind_;
  /// Where the links lead. Empty if `path_` is written to in place.
  std::filesystem::path target_;
  /// Empty while the file has no name.
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Throws a FileError from errno: `cannot <action> "<path>": <reason>`.
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path);

}  // namespace hr
