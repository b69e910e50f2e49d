#include "base/truncation_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace hr {

// The handler can take no lock, so regions are reused and never freed.
struct TruncationGuard::Region {
  std::atomic<bool> is_taken = true;
  std::atomic<bool> was_hit = false;
  /// `start` is set last and cleared first.
  std::atomic<const char*> start = nullptr;
  std::atomic<size_t> size = 0;
  Region* next = nullptr;
};

namespace {

std::atomic<TruncationGuard::Region*> guarded_regions = nullptr;
struct sigaction earlier_bus_action = {};

bool replace_with_zeros(const void* address) {
  for (TruncationGuard::Region* region = guarded_regions; region != nullptr; region = region->next) {
    const char* start = region->start;
    const size_t size = region->size;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || start != region->start) continue;
    region->was_hit = true;
    const int error = errno;
    const void* zeros =
        mmap(const_cast<char*>(start), size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    errno = error;
    return zeros != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr)) return;
  if (earlier_bus_action.sa_handler == SIG_DFL || earlier_bus_action.sa_handler == SIG_IGN) {
    sigaction(number, &earlier_bus_action, nullptr);
    raise(number);
  } else if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(number, info, context);
  } else {
    earlier_bus_action.sa_handler(number);
  }
}

bool handle_bus_errors() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGBUS, &action, &earlier_bus_action) == 0;
}

TruncationGuard::Region* take_region() {
  for (TruncationGuard::Region* region = guarded_regions; region != nullptr; region = region->next) {
    if (!region->is_taken.exchange(true)) return region;
  }
  auto* region = new TruncationGuard::Region;
  do {
    region->next = guarded_regions;
  } while (!guarded_regions.compare_exchange_weak(region->next, region));
  return region;
}

}  // namespace

TruncationGuard::TruncationGuard(std::string_view mapping) : region_(take_region()) {
  [[maybe_unused]] static const bool kIsHandled = handle_bus_errors();
  region_->was_hit = false;
  region_->size = mapping.size();
  region_->start = mapping.data();
}

TruncationGuard::~TruncationGuard() {
  region_->start = nullptr;
  region_->is_taken = false;
}

bool TruncationGuard::was_hit() const { return region_->was_hit; }

}  // namespace hr
