#include "base/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <fstream>

#include "base/fail.h"
#include "base/shape.h"

namespace hr {

static constexpr int64_t kPage = 4096;
static constexpr int64_t kHugePage = int64_t{2} << 20;
static constexpr size_t kWorthChecking = size_t{256} << 20;

[[noreturn]] static void out_of_memory(size_t bytes) {
  fail<Error>("out of memory: ", bytes >> 20, " MiB were needed in one piece; use smaller inputs");
}

// The kernel may grant more than it has and kill the process on first use, so refuse that here.
static void check_available(size_t bytes) {
  if (bytes < kWorthChecking) return;
  size_t free_kib = 0;
  std::ifstream facts("/proc/meminfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("MemAvailable:") || line.starts_with("SwapFree:"))
      free_kib += std::stoull(line.substr(line.find(':') + 1));
  }
  if (free_kib > 0 && bytes / 1024 > free_kib) out_of_memory(bytes);
}

std::shared_ptr<std::byte> allocate(size_t bytes) {
  check_available(bytes);
  // Aligned by hand: glibc's aligned_alloc is slow and fragments the heap.
  auto* block = static_cast<std::byte*>(std::malloc(bytes + kAlignment));
  if (block == nullptr) out_of_memory(bytes);
  const uintptr_t skip = -reinterpret_cast<uintptr_t>(block) % kAlignment;
  return {block + skip, [block](std::byte*) { std::free(block); }};
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  if (bytes < kHugePage) return allocate(bytes);
  check_available(bytes);
  const size_t used = round_up(static_cast<int64_t>(bytes), kPage);
  const size_t length = used + kHugePage;
  void* block = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) out_of_memory(bytes);
  std::byte* start = static_cast<std::byte*>(block) + -reinterpret_cast<uintptr_t>(block) % kHugePage;
  madvise(start, used, MADV_HUGEPAGE);
  return {start, [block, length](std::byte*) { munmap(block, length); }};
}

}  // namespace hr
