#include "base/cpu_budget.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/cgroup.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/numbers.h"

namespace hr {

static constexpr int kMaxThreads = 1024;

int thread_budget() {
  if (const std::string chosen = environment_variable("HEADRACE_THREADS"); !chosen.empty()) {
    const int threads = parse_number<int>(chosen).value_or(0);
    if (threads < 1 || threads > kMaxThreads) {
      fail<Error>("HEADRACE_THREADS is ", quote(chosen), "; set it to a whole number from 1 to ",
                  kMaxThreads);
    }
    return threads;
  }
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0;
  const int cores = has_mask ? CPU_COUNT(&allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  const int64_t quota = cgroup_cores().value_or(cores);
  return static_cast<int>(std::clamp<int64_t>(quota, 1, std::min(cores, kMaxThreads)));
}

}  // namespace hr
