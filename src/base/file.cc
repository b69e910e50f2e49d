#include "base/file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <functional>

#include "base/fail.h"

namespace hr {

// Below this a copy costs next to nothing, and is safe from whatever happens to the file.
static constexpr off_t kSmallestMapped = off_t{4} << 20;
// The most that ONNX allows in one file. It bounds what an endless stream can take.
static constexpr size_t kLargestCopied = size_t{2} << 30;

void fail_on_file(std::string_view action, const std::filesystem::path& path) {
  const std::error_code code(errno, std::generic_category());
  throw FileError(join("cannot ", action, " ", quote(path.native()), ": ", code.message()), code);
}

FileBytes::FileBytes(const std::filesystem::path& path)
    : path_(path.native()), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  struct stat status = {};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) fail_on_file("open", path);
  if (S_ISREG(status.st_mode) && status.st_size >= kSmallestMapped) {
    void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fileno(file_.get()), 0);
    if (start == MAP_FAILED) fail_on_file("map", path);
    mapped_ = true;
    opened_ = status;
    bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
    return;
  }
  copy_.reserve(status.st_size);
  char block[1 << 14];
  while (const size_t count = std::fread(block, 1, sizeof(block), file_.get())) {
    copy_.append(block, count);
    if (copy_.size() > kLargestCopied) {
      errno = EFBIG;
      fail_on_file("read", path);
    }
  }
  if (std::ferror(file_.get()) != 0) fail_on_file("read", path);
  file_.reset();
  bytes_ = copy_;
}

FileBytes::~FileBytes() {
  if (mapped_) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

static bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

void FileBytes::check_unchanged() const {
  if (!mapped_) return;
  struct stat now = {}, named = {};
  if (fstat(fileno(file_.get()), &now) != 0) fail_on_file("check", path_);
  // A copy may keep its date. That shows in the time of the last change, unless a new name, link or owner
  // explains it.
  const bool is_backdated = !is_same_time(now.st_ctim, opened_.st_ctim) && now.st_nlink == opened_.st_nlink &&
                            now.st_mode == opened_.st_mode && now.st_uid == opened_.st_uid &&
                            now.st_gid == opened_.st_gid && stat(path_.c_str(), &named) == 0 &&
                            named.st_ino == now.st_ino;
  if (now.st_size != opened_.st_size || !is_same_time(now.st_mtim, opened_.st_mtim) || is_backdated)
    fail<ModelError>(quote(path_),
                     " was changed after it was opened and before its weights were read; open it again");
}

bool FileBytes::is_untouched() const {
  struct stat now = {};
  return !mapped_ || (fstat(fileno(file_.get()), &now) == 0 && is_same_time(now.st_ctim, opened_.st_ctim));
}

bool FileBytes::contains(const void* data) const {
  const std::less<const void*> before;
  return !before(data, bytes_.data()) && before(data, bytes_.data() + bytes_.size());
}

void FileBytes::release_pages(const void* data, size_t size) const {
  if (!mapped_) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(static_cast<const char*>(data)) - into_page, size + into_page, MADV_DONTNEED);
}

static std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  static std::atomic<int> serial = 0;
  return path.parent_path() / join(".headrace-", getpid(), "-", serial++, ".partial");
}

AtomicFile::AtomicFile(const std::filesystem::path& path)
    : path_(path),
      temporary_(temporary_beside(path)),
      file_(std::fopen(temporary_.c_str(), "wbe"), std::fclose) {
  if (!file_) fail_on_file("write", path_);
}

AtomicFile::~AtomicFile() {
  if (file_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_on_file("write", path_);
}

void AtomicFile::commit() {
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0 ||
      std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_on_file("write", path_);
  }
  file_.reset();
}

}  // namespace hr
