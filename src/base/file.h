#pragma once

#include <sys/stat.h>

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
  bool is_mapped() const { return mapped_; }

  /// Throws ModelError if the mapping no longer shows what was opened. Reading a mapped file that
  /// has been cut short raises SIGBUS, so ask before each late read.
  void check_unchanged() const;
  /// Whether nothing at all has happened to the file. Unlike its date, this cannot be set back.
  bool is_untouched() const;
  /// Lets the system take back the pages behind part of a mapping. They can still be read again.
  void release_pages(const void* data, size_t size) const;
  bool contains(const void* data) const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  struct stat opened_ = {};
  bool mapped_ = false;
  std::string copy_;
  std::string_view bytes_;
};

/// Writes beside `path` and renames on `commit`, so that a failure leaves the old file whole.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// For a library that insists on opening the file itself.
  const std::filesystem::path& temporary_path() const { return temporary_; }
  void commit();

 private:
  std::filesystem::path path_, temporary_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Throws a FileError from errno: `cannot <action> "<path>": <reason>`.
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path);

}  // namespace hr
