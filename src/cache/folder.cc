#include "cache/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"
#include "headrace/interrupt.h"

namespace hr::cache {
namespace {

constexpr const char* kLockName = ".headrace-cache.lock";
constexpr std::string_view kWeightPrefix = "weight/headrace_";
constexpr std::chrono::seconds kLockTimeout(20);
constexpr std::chrono::milliseconds kLockRetryInterval(2);
constexpr size_t kDigestDigits = 32;

// -1 unless it is an ordinary file.
int64_t size_of_file(const Descriptor& file) {
  struct stat status = {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

// Only its owner may read a file without moving its time of access.
int open_to_read(const Path& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  const int number = open(path.c_str(), kFlags | O_NOATIME);
  return number < 0 && errno == EPERM ? open(path.c_str(), kFlags) : number;
}

// It is stored after the data, so that the data starts on a page. It covers the name, so that a file cannot
// pass for another.
Digest checksum_of(const std::string& name, std::string_view data, int threads) {
  Hasher hasher;
  hasher.add(name);
  hasher.add(digest_of(data, threads));
  return hasher.finish();
}

}  // namespace

std::optional<std::string> read_file(const Path& path, size_t max_bytes) {
  const Descriptor file(open_to_read(path));
  const int64_t size = size_of_file(file);
  if (size < 0) return std::nullopt;
  std::string bytes(std::min<size_t>(size, max_bytes), '\0');
  if (read(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) return std::nullopt;
  return bytes;
}

void mark_used(const Path& path) {
  // The system's own "now" is as coarse as its tick.
  std::timespec times[] = {{}, {0, UTIME_OMIT}};
  std::timespec_get(times, TIME_UTC);
  utimensat(AT_FDCWD, path.c_str(), times, 0);
}

std::string weight_name(const Digest& digest) { return join(kWeightPrefix, to_hex(digest)); }

bool is_weight_name(const std::string& name) {
  return name.starts_with(kWeightPrefix) && name.size() == kWeightPrefix.size() + kDigestDigits &&
         name.find_first_not_of("0123456789abcdef", kWeightPrefix.size()) == std::string::npos;
}

std::optional<Tensor> map_weight(const Path& folder, const std::string& name, const ir::Type& type,
                                 int threads) {
  const Descriptor file(open_to_read(folder / name));
  const size_t bytes = type.bytes();
  const size_t size = bytes + sizeof(Digest);
  if (std::cmp_not_equal(size_of_file(file), size)) return std::nullopt;
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<const char> data(static_cast<const char*>(start),
                                         [=](const char*) { munmap(start, size); });
  const Digest checksum = checksum_of(name, {data.get(), bytes}, threads);
  if (std::memcmp(data.get() + bytes, &checksum, sizeof(checksum)) != 0) return std::nullopt;
  return Tensor::view(type.dtype, type.shape, start, data);
}

// The holder deletes the lock's file, so whoever gets the lock must check that it is still the one.
Writer::Writer(Path folder) : folder_(std::move(folder)) {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const Path lock_path = folder_ / kLockName;
  const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
  while (std::chrono::steady_clock::now() < deadline) {
    Descriptor file(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    const bool is_held = file.is_open() && flock(file.get(), LOCK_EX | LOCK_NB) == 0;
    if (!is_held && errno != EWOULDBLOCK) fail_on_file("write to", folder_);
    if (is_held && is_still_at(file.get(), lock_path)) {
      lock_ = file.release();
      return;
    }
    std::this_thread::sleep_for(kLockRetryInterval);
    InterruptScope::poll();
  }
  errno = EBUSY;
  fail_on_file("lock", folder_);
}

Writer::~Writer() {
  unlink((folder_ / kLockName).c_str());
  flock(lock_, LOCK_UN);  // A forked child may share the descriptor.
  close(lock_);
}

void Writer::write(const std::string& name, std::string_view contents, std::string_view ending) const {
  const Path path = folder_ / name;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  AtomicFile file(path, AtomicFile::Kind::kCacheFile);
  file.write(contents);
  file.write(ending);
  file.commit();
}

void Writer::write_weight(const std::string& name, const Tensor& tensor, int threads) const {
  const std::string_view data = bytes_in(tensor);
  const Digest checksum = checksum_of(name, data, threads);
  write(name, data, {reinterpret_cast<const char*>(&checksum), sizeof(checksum)});
}

bool Writer::try_write_at(const std::string& name, size_t offset, std::string_view bytes) const {
  const Descriptor file(open((folder_ / name).c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!file.is_open()) return false;
  return pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes);
}

void Writer::remove(const std::string& name) const {
  if (unlink((folder_ / name).c_str()) != 0) {
    if (errno == ENOENT) return;
    fail_on_file("remove", folder_ / name);
  }
  Path inner = Path(name).parent_path();
  while (!inner.empty() && rmdir((folder_ / inner).c_str()) == 0) inner = inner.parent_path();
}

}  // namespace hr::cache
