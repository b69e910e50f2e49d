#include "base/counters.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

namespace hr::trace {

Counters::Counters()
    : Counters(PERF_TYPE_HARDWARE,
               {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_CACHE_REFERENCES, PERF_COUNT_HW_CACHE_MISSES}) {}

Counters::Counters(uint32_t type, const std::array<uint64_t, 3>& events) {
  for (size_t i = 0; i < events.size() && refusal_.empty(); ++i) {
    perf_event_attr wanted = {.type = type, .size = sizeof(wanted), .config = events[i]};
    wanted.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    wanted.exclude_kernel = wanted.exclude_hv = 1;
    // Members that join a running group may count only from the thread's next switch.
    wanted.disabled = i == 0 ? 1 : 0;
    descriptors_[i] =
        static_cast<int>(syscall(SYS_perf_event_open, &wanted, 0, -1, descriptors_[0], PERF_FLAG_FD_CLOEXEC));
    if (descriptors_[i] >= 0) continue;
    refusal_ = errno == ENOENT ? "this machine has no hardware counters, as is usual in a virtual one"
                               : "perf_event_open failed (" + std::generic_category().message(errno) +
                                     "); see kernel.perf_event_paranoid";
  }
  if (refusal_.empty()) ioctl(descriptors_[0], PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP);
}

Counters::~Counters() {
  for (const int descriptor : descriptors_) {
    if (descriptor >= 0) close(descriptor);
  }
}

std::optional<Counters::Values> Counters::read() const {
  struct {
    int64_t count, enabled, running;
    Values values;
  } group = {};
  const bool is_whole = refusal_.empty() && ::read(descriptors_[0], &group, sizeof(group)) == sizeof(group) &&
                        group.enabled == group.running;
  return is_whole ? std::optional(group.values) : std::nullopt;
}

static const Counters& own_counters() {
  static thread_local const Counters kCounters;
  return kCounters;
}

void CounterSpan::begin() { before_ = own_counters().read(); }

void CounterSpan::finish() {
  const Counters::Values before = before_.value_or(Counters::Values());
  if (const auto after = own_counters().read())
    record({Kind::kCounters, kernel_.step, "", kernel_.plan, (*after)[0] - before[0], (*after)[1] - before[1],
            (*after)[2] - before[2], kernel_.start, kernel_.start});
}

}  // namespace hr::trace
