#include "base/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "base/cgroup.h"
#include "base/fail.h"
#include "base/shape.h"

namespace hr {

// AddressSanitizer sees the ends only of what comes from malloc.
#ifdef __SANITIZE_ADDRESS__
static constexpr bool kMapsPages = false;
#else
static constexpr bool kMapsPages = true;
#endif
static constexpr int64_t kPage = 4096;
static constexpr int64_t kHugePage = int64_t{2} << 20;
static constexpr size_t kWorthChecking = size_t{256} << 20;

[[noreturn]] static void out_of_memory(size_t bytes) {
  fail<Error>("out of memory: ", bytes >> 20, " MiB were needed in one piece; use smaller inputs");
}

// From a line of /proc/meminfo, such as "SwapFree:   1024 kB".
static size_t meminfo_bytes(const std::string& line) {
  return std::stoull(line.substr(line.find(':') + 1)) * 1024;
}

size_t free_memory() {
  size_t available = SIZE_MAX;
  size_t swap = 0;
  std::ifstream meminfo("/proc/meminfo");
  for (std::string line; std::getline(meminfo, line);) {
    if (line.starts_with("MemAvailable:")) available = meminfo_bytes(line);
    if (line.starts_with("SwapFree:")) swap = meminfo_bytes(line);
  }
  available = std::min<size_t>(available, cgroup_free_memory().value_or(INT64_MAX));
  rlimit addresses = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &addresses);
  return std::min<size_t>(available + swap, addresses.rlim_cur);
}

static std::byte* align_up(void* address, uintptr_t alignment) {
  const uintptr_t padding = -reinterpret_cast<uintptr_t>(address) % alignment;
  return static_cast<std::byte*>(address) + padding;
}

void expect_room(size_t bytes) {
  if (bytes > largest_piece || (bytes >= kWorthChecking && bytes > free_memory())) out_of_memory(bytes);
}

std::shared_ptr<std::byte> allocate(size_t bytes) {
  expect_room(bytes);
  // Aligned by hand: glibc's aligned_alloc is slow and fragments the heap.
  void* block = std::malloc(bytes + kAlignment);
  if (block == nullptr) out_of_memory(bytes);
  return {align_up(block, kAlignment), [block](std::byte*) { std::free(block); }};
}

static std::shared_ptr<std::byte> map_pages(size_t bytes, int flags) {
  const size_t used = round_up(static_cast<int64_t>(bytes), kPage);
  const size_t length = used + kHugePage;
  void* block = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (block == MAP_FAILED) out_of_memory(bytes);
  std::byte* start = align_up(block, kHugePage);
  madvise(start, used, MADV_HUGEPAGE);
  return {start, [block, length](std::byte*) { munmap(block, length); }};
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  if (bytes < kHugePage || !kMapsPages) return allocate(bytes);
  expect_room(bytes);
  return map_pages(bytes, 0);
}

std::shared_ptr<std::byte> reserve_pages(size_t bytes) { return map_pages(bytes, MAP_NORESERVE); }

}  // namespace hr
