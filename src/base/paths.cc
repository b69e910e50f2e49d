#include "base/paths.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <ctime>
#include <fstream>
#include <random>
#include <thread>

#include "base/text.h"
#include "headrace/interrupt.h"

namespace hr {
namespace {

// As in Linux.
constexpr int kMaxLinks = 40;
constexpr std::string_view kTemporaryPrefix = ".headrace-";
constexpr std::string_view kTemporarySuffix = ".partial";
constexpr std::time_t kSecondsInDay = 86400;

bool is_link_in_proc(const std::filesystem::path& path) {
  struct statfs system = {};
  std::error_code ignored;
  return std::filesystem::is_symlink(path, ignored) && statfs(path.parent_path().c_str(), &system) == 0 &&
         system.f_type == PROC_SUPER_MAGIC;
}

// It stops at a link in /proc, which stands for an open descriptor and not for a name.
std::filesystem::path follow_last_links(const std::filesystem::path& given) {
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(given, error);
  for (int links = 0; links < kMaxLinks && !is_link_in_proc(path); ++links) {
    const std::filesystem::path next = std::filesystem::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / next;
  }
  return path;
}

// Containers share it with their host, as they do its locks.
std::string prefix_of_this_machine() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot, '-');
  return join(kTemporaryPrefix, boot, "-");
}

bool is_abandoned(const std::filesystem::path& path, const Descriptor& file) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  // A network file system may not show the locks of other machines.
  const bool may_be_in_use_elsewhere = !path.filename().native().starts_with(prefix_of_this_machine()) &&
                                       std::time(nullptr) - status.st_mtime < kSecondsInDay;
  return !may_be_in_use_elsewhere && flock(file.get(), LOCK_SH | LOCK_NB) == 0;
}

}  // namespace

std::filesystem::path resolve_links(const std::filesystem::path& path) {
  const std::filesystem::path last = follow_last_links(path);
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(last, error);
  return error ? last : resolved;
}

bool is_stream(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored) || is_link_in_proc(follow_last_links(path));
}

bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second) {
  std::error_code ignored;
  if (std::filesystem::exists(first, ignored)) return std::filesystem::equivalent(first, second, ignored);
  const std::filesystem::path one = resolve_links(first);
  const std::filesystem::path other = resolve_links(second);
  return one.filename() == other.filename() &&
         std::filesystem::equivalent(one.parent_path(), other.parent_path(), ignored);
}

bool is_still_at(int descriptor, const std::filesystem::path& path) {
  struct stat held = {};
  struct stat named = {};
  if (fstat(descriptor, &held) != 0 || stat(path.c_str(), &named) != 0) return false;
  return held.st_ino == named.st_ino && held.st_dev == named.st_dev;
}

Descriptor open_interruptibly(const std::filesystem::path& path, int flags) {
  std::error_code ignored;
  const bool is_pipe = std::filesystem::is_fifo(path, ignored);
  while (true) {
    Descriptor file(open(path.c_str(), flags | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
    const bool may_open_later = errno == EINTR || errno == EWOULDBLOCK || (errno == ENXIO && is_pipe);
    if (file.is_open() || !may_open_later) return file;
    InterruptScope::sleep([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
    InterruptScope::poll();
  }
}

void wait_until_ready(int descriptor, short events) {
  pollfd wanted = {descriptor, events, 0};
  while (wanted.revents == 0) {
    InterruptScope::poll();
    InterruptScope::sleep([&] { poll(&wanted, 1, /*timeout=*/100); });
  }
}

std::filesystem::path temporary_name_in(const std::filesystem::path& folder) {
  std::random_device entropy;
  const uint64_t number = std::uniform_int_distribution<uint64_t>()(entropy);
  return folder / join(prefix_of_this_machine(), number, kTemporarySuffix);
}

void remove_abandoned_files(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kTemporaryPrefix) || !name.ends_with(kTemporarySuffix)) continue;
    const Descriptor file(open(entry->path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (is_abandoned(entry->path(), file)) unlink(entry->path().c_str());
  }
}

std::filesystem::path sibling_library(std::string_view name) {
  Dl_info library = {};
  HR_ASSERT(dladdr(reinterpret_cast<void*>(sibling_library), &library) != 0);
  return std::filesystem::path(library.dli_fname).replace_filename(name);
}

}  // namespace hr
