#include "base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <functional>

#include "base/fail.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/paths.h"
#include "base/truncation_guard.h"

namespace hr {
namespace {

// Below this a copy costs next to nothing, and is safe from whatever happens to the file.
constexpr off_t kSmallestMapped = off_t{4} << 20;
// The most that ONNX allows in one file. It bounds what an endless stream can take.
constexpr size_t kLargestCopied = size_t{2} << 30;

using GrowingBuffer = std::unique_ptr<char, void (*)(void*)>;

bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

[[noreturn]] void refuse_to_read(const std::filesystem::path& path, std::string_view reason) {
  throw FileError(join("cannot read ", quote(path.native()), ": ", reason),
                  std::make_error_code(std::errc::file_too_large));
}

// realloc moves a large block's pages, so growing never needs room for two copies.
bool try_resize(GrowingBuffer& buffer, size_t size) {
  try {
    expect_room(size);
  } catch (const Error&) {
    return false;
  }
  char* old = buffer.release();
  char* grown = static_cast<char*>(std::realloc(old, size));
  buffer.reset(grown != nullptr ? grown : old);
  return grown != nullptr;
}

std::string_view read_to_end(const Descriptor& file, const struct stat& status,
                             const std::filesystem::path& path, GrowingBuffer& buffer) {
  const bool is_terminal = isatty(file.get()) != 0;
  const bool is_device = S_ISCHR(status.st_mode) && !is_terminal;
  size_t size = 0;
  size_t room = 0;
  while (true) {
    if (size == room) {
      room = std::clamp<size_t>(2 * room, status.st_size + 1, kLargestCopied + 1);
      if (!try_resize(buffer, room)) refuse_to_read(path, "it does not fit in memory, and may have no end");
    }
    if (S_ISFIFO(status.st_mode) || is_terminal) wait_until_ready(file.get(), POLLIN);
    const ssize_t count = read(file.get(), buffer.get() + size, room - size);
    if (count == 0) return {buffer.get(), size};
    if (count < 0 && errno != EINTR && errno != EAGAIN) fail_on_file("read", path);
    if (count > 0) size += count;
    if (is_device) refuse_to_read(path, "it is a device that may have no end; give a file or a pipe");
    if (size > kLargestCopied) refuse_to_read(path, "more than 2 GiB came through it; give a file instead");
  }
}

}  // namespace

void fail_on_file(std::string_view action, const std::filesystem::path& path) {
  const std::error_code code(errno, std::generic_category());
  throw FileError(join("cannot ", action, " ", quote(path.native()), ": ", code.message()), code);
}

class FileBytes::Mapping {
 public:
  Mapping(Descriptor file, const struct stat& status, const std::filesystem::path& path)
      : path_(path),
        file_(std::move(file)),
        opened_(status),
        pages_(map(), Unmap{static_cast<size_t>(status.st_size)}),
        guard_(bytes()),
        sample_(sample()) {}

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return {pages_.get(), static_cast<size_t>(opened_.st_size)}; }
  bool is_untouched() const { return is_same_time(status().st_ctim, opened_.st_ctim); }

  bool has_changed() const {
    const struct stat now = status();
    if (guard_.was_hit() || now.st_size != opened_.st_size || !is_same_time(now.st_mtim, opened_.st_mtim))
      return true;
    if (is_same_time(now.st_ctim, opened_.st_ctim)) return false;
    // A copy may keep its date. That shows in the time of the last change, but so does a new name, link,
    // mode or owner, and then only the contents can tell.
    const bool is_explained = now.st_nlink != opened_.st_nlink || now.st_mode != opened_.st_mode ||
                              now.st_uid != opened_.st_uid || now.st_gid != opened_.st_gid ||
                              !is_still_at(file_.get(), path_);
    return !is_explained || sample() != sample_;
  }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* start) const { munmap(start, size); }
  };

  char* map() const {
    void* start = mmap(nullptr, opened_.st_size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
    if (start == MAP_FAILED) fail_on_file("map", path_);
    return static_cast<char*>(start);
  }

  struct stat status() const {
    struct stat now = {};
    if (fstat(file_.get(), &now) != 0) fail_on_file("check", path_);
    return now;
  }

  // Pieces from the first bytes to the last. Hashing all of it would make opening read every weight.
  Digest sample() const {
    constexpr off_t kPieces = 128;
    constexpr off_t kPieceSize = 1024;
    Hasher hasher;
    for (off_t i = 0; i < kPieces; ++i) {
      char piece[kPieceSize];
      const off_t offset = (opened_.st_size - kPieceSize) * i / (kPieces - 1);
      const ssize_t count = pread(file_.get(), piece, kPieceSize, offset);
      if (count < 0) fail_on_file("read", path_);
      hasher.add_bytes(piece, count);
    }
    return hasher.finish();
  }

  const std::filesystem::path path_;
  const Descriptor file_;
  const struct stat opened_;
  const std::unique_ptr<char, Unmap> pages_;
  const TruncationGuard guard_;
  const Digest sample_;
};

FileBytes::FileBytes(const std::filesystem::path& path) : copy_(nullptr, std::free) {
  Descriptor file = open_interruptibly(path, O_RDONLY);
  struct stat status = {};
  if (!file.is_open() || fstat(file.get(), &status) != 0) fail_on_file("open", path);
  if (S_ISREG(status.st_mode) && status.st_size >= kSmallestMapped) {
    mapping_ = std::make_unique<Mapping>(std::move(file), status, path);
    bytes_ = mapping_->bytes();
  } else {
    bytes_ = read_to_end(file, status, path, copy_);
  }
}

FileBytes::~FileBytes() = default;

bool FileBytes::has_changed() const { return mapping_ && mapping_->has_changed(); }

void FileBytes::check_unchanged() const {
  if (has_changed())
    fail<ModelError>(quote(mapping_->path().native()),
                     " was changed after it was opened and before its weights were read; open it again");
}

void FileBytes::check_read_whole() const {
  if (has_changed()) fail<InputError>("it was changed while it was being read; wait until it is written");
}

bool FileBytes::is_untouched() const { return !mapping_ || mapping_->is_untouched(); }

bool FileBytes::contains(const void* data) const {
  const std::less<const void*> before;
  return !before(data, bytes_.data()) && before(data, bytes_.data() + bytes_.size());
}

void FileBytes::release_pages(const void* data, size_t size) const {
  if (!mapping_) return;
  check_unchanged();
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  char* const page = const_cast<char*>(static_cast<const char*>(data)) - into_page;
  madvise(page, size + into_page, MADV_DONTNEED);
}

}  // namespace hr
