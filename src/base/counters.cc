#include "base/counters.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace hr::trace {
namespace {

// The first counter of a group has a `leader` of -1.
int open_counter(uint32_t type, uint64_t event, int leader) {
  perf_event_attr wanted = {.type = type, .size = sizeof(wanted), .config = event};
  wanted.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  wanted.exclude_kernel = 1;
  wanted.exclude_hv = 1;
  // Members that join a running group may count only from the thread's next switch.
  wanted.disabled = leader < 0 ? 1 : 0;
  return static_cast<int>(
      syscall(SYS_perf_event_open, &wanted, /*pid=*/0, /*cpu=*/-1, leader, PERF_FLAG_FD_CLOEXEC));
}

std::string explain_refusal(int error) {
  if (error == ENOENT) return "this machine has no hardware counters, as is usual in a virtual one";
  return "perf_event_open failed (" + std::generic_category().message(error) +
         "); see kernel.perf_event_paranoid";
}

const Counters& counters_of_this_thread() {
  static thread_local const Counters kCounters;
  return kCounters;
}

}  // namespace

Counters::Counters()
    : Counters(PERF_TYPE_HARDWARE,
               {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_CACHE_REFERENCES, PERF_COUNT_HW_CACHE_MISSES}) {}

Counters::Counters(uint32_t type, const std::array<uint64_t, 3>& events) {
  for (size_t i = 0; i < events.size(); ++i) {
    descriptors_[i] = open_counter(type, events[i], /*leader=*/descriptors_[0]);
    if (descriptors_[i] < 0) {
      refusal_ = explain_refusal(errno);
      return;
    }
  }
  ioctl(descriptors_[0], PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP);
}

Counters::~Counters() {
  for (const int descriptor : descriptors_) {
    if (descriptor >= 0) close(descriptor);
  }
}

std::optional<Counters::Values> Counters::read() const {
  struct {
    int64_t count;
    int64_t time_enabled;
    int64_t time_running;
    Values values;
  } group = {};
  if (!refusal_.empty()) return std::nullopt;
  if (::read(descriptors_[0], &group, sizeof(group)) != sizeof(group)) return std::nullopt;
  if (group.time_enabled != group.time_running) return std::nullopt;
  return group.values;
}

void CounterSpan::begin() { before_ = counters_of_this_thread().read(); }

void CounterSpan::finish() {
  const std::optional<Counters::Values> after = counters_of_this_thread().read();
  if (!before_ || !after) return;
  const auto counted = [&](size_t counter) { return (*after)[counter] - (*before_)[counter]; };
  record({.kind = Kind::kCounters,
          .index = kernel_.step,
          .subject = kernel_.plan,
          .a = counted(0),
          .b = counted(1),
          .c = counted(2),
          .start = kernel_.start,
          .end = kernel_.start});
}

}  // namespace hr::trace
