#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <random>
#include <tuple>

#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"

namespace hr {
namespace {

constexpr const char* kAccessList = "system.posix_acl_access";
// The size of a folder of about a thousand files.
constexpr off_t kLargestAlwaysSwept = 64 << 10;

std::string path_of_descriptor(int descriptor) { return join("/proc/self/fd/", descriptor); }

// A large folder is listed at only some saves, so that filling one does not take quadratic time.
void sweep(const std::filesystem::path& folder) {
  struct stat status = {};
  if (stat(folder.c_str(), &status) != 0) return;
  std::random_device entropy;
  const off_t draw = std::uniform_int_distribution<off_t>(0, status.st_size)(entropy);
  if (draw <= kLargestAlwaysSwept) remove_abandoned_files(folder);
}

// So that a new name outlasts a power cut. Not every file system can do it.
void sync_folder_of(const std::filesystem::path& path) {
  const Descriptor folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) fsync(folder.get());
}

// As far as the file system and this user's rights allow.
void copy_access(const std::filesystem::path& from, int descriptor) {
  struct stat old = {};
  if (stat(from.c_str(), &old) != 0 || !S_ISREG(old.st_mode)) return;
  mode_t mode = old.st_mode & ACCESSPERMS;
  const bool keeps_group = fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  // Another group gets no more than everyone had.
  const mode_t others_as_group = (mode & S_IRWXO) << 3;
  if (!keeps_group) mode &= ~S_IRWXG | others_as_group;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) {
    fsetxattr(descriptor, kAccessList, list.data(), size, 0);
  } else {
    fremovexattr(descriptor, kAccessList);
  }
  fchmod(descriptor, mode);
  std::ignore = fchown(descriptor, old.st_uid, static_cast<gid_t>(-1));
}

}  // namespace

AtomicFile::AtomicFile(const std::filesystem::path& path, Kind kind)
    : path_(path), kind_(kind), file_(nullptr, std::fclose) {
  if (kind == Kind::kCacheFile) {
    target_ = path;
    create_temporary(/*is_private=*/false);
    return;
  }
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path.empty())) fail_on_file("write", path_);
  if (S_ISDIR(old.st_mode) || !path.has_filename()) {
    errno = EISDIR;
    fail_on_file("write", path_);
  }
  if (!is_stream(path)) target_ = resolve_links(path);
  create_temporary(/*is_private=*/exists);
  copy_access_from(path);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

// Where the file system allows it the file has no name, so that it goes with a killed process.
void AtomicFile::create_temporary(bool is_private) {
  const auto adopt = [&](int descriptor) {
    file_.reset(descriptor < 0 ? nullptr : fdopen(descriptor, "w+b"));
    return file_ != nullptr;
  };
  if (target_.empty()) {
    if (!adopt(memfd_create("headrace-save", MFD_CLOEXEC))) fail_on_file("write", path_);
    return;
  }
  const std::filesystem::path folder = target_.parent_path();
  const mode_t mode = is_private ? 0600 : 0666;
  // The cache's upkeep sweeps its folders, which are written to too often to be listed each time.
  if (kind_ == Kind::kUserFile) sweep(folder);
  const bool is_nameless = adopt(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  // It can be given a name only through /proc.
  if (is_nameless && access(path_of_descriptor(fileno(stream())).c_str(), F_OK) == 0) {
    flock(fileno(stream()), LOCK_EX);
    return;
  }
  // Another save's sweep may remove it before it is locked.
  do {
    temporary_ = temporary_name_in(folder);
    if (!adopt(open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode)))
      fail_on_file("write", path_);
    flock(fileno(stream()), LOCK_EX);
  } while (access(temporary_.c_str(), F_OK) != 0 && errno == ENOENT);
}

void AtomicFile::copy_access_from(const std::filesystem::path& other) {
  copy_access(other, fileno(stream()));
}

void AtomicFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream()) != bytes.size()) fail_on_file("write", path_);
}

void AtomicFile::flush() {
  if (std::fflush(stream()) != 0) fail_on_file("write", path_);
  if (kind_ == Kind::kUserFile && fsync(fileno(stream())) != 0) fail_on_file("write", path_);
}

bool AtomicFile::try_link_as(const std::filesystem::path& name) const {
  const std::string source = temporary_.empty() ? path_of_descriptor(fileno(stream())) : temporary_.native();
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void AtomicFile::copy_contents_to(int descriptor, const std::filesystem::path& name) {
  std::string block(1 << 16, '\0');
  off_t at = 0;
  while (true) {
    const ssize_t count = pread(fileno(stream()), block.data(), block.size(), at);
    if (count == 0) return;
    wait_until_ready(descriptor, POLLOUT);
    const ssize_t written = count < 0 ? -1 : ::write(descriptor, block.data(), count);
    if (written < 0 && errno != EINTR && errno != EAGAIN) fail_on_file("write", name);
    if (written > 0) at += written;
  }
}

bool AtomicFile::try_save_as(const std::filesystem::path& other) {
  flush();
  if (!try_link_as(other)) {
    // Not every file system has hard links.
    const Descriptor copy(open(other.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
    if (!copy.is_open() && errno == EEXIST) return false;
    if (!copy.is_open()) fail_on_file("write", other);
    try {
      copy_access(path_of_descriptor(fileno(stream())), copy.get());
      copy_contents_to(copy.get(), other);
      if (fsync(copy.get()) != 0) fail_on_file("write", other);
    } catch (...) {
      unlink(other.c_str());
      throw;
    }
  }
  sync_folder_of(other);
  return true;
}

void AtomicFile::commit() {
  flush();
  if (target_.empty()) {
    const Descriptor output = open_interruptibly(path_, O_WRONLY | O_TRUNC);
    if (!output.is_open()) fail_on_file("write", path_);
    copy_contents_to(output.get(), path_);
    return;
  }
  // A link cannot replace a file, so then the contents have a hidden name for an instant.
  if (temporary_.empty() && !try_link_as(target_)) {
    const std::filesystem::path name = temporary_name_in(target_.parent_path());
    if (!try_link_as(name)) fail_on_file("write", path_);
    temporary_ = name;
  }
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0)
    fail_on_file("write", path_);
  temporary_.clear();
  file_.reset();
  if (kind_ == Kind::kUserFile) sync_folder_of(target_);
}

}  // namespace hr
