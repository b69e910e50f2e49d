#include "base/cpu_budget.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "base/cgroup.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/numbers.h"

namespace hr {

static constexpr int kMaxThreads = 1024;

static std::vector<int> allowed_cpus() {
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(getpid(), sizeof(mask), &mask) == 0;
  const int count = has_mask ? CPU_SETSIZE : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  std::vector<int> cpus;
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!has_mask || CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

// The hyperthreads of a core have the same list of siblings. A CPU without one counts as a core.
static int64_t physical_cores(std::span<const int> cpus, const std::filesystem::path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::ifstream file(root / join("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    std::string siblings;
    cores.insert(std::getline(file, siblings) ? siblings : join(cpu));
  }
  return std::ssize(cores);
}

int threads_for(std::span<const int> cpus, const std::filesystem::path& root) {
  const int64_t cores =
      cpus.size() <= 2 ? std::ssize(cpus) : std::max<int64_t>(physical_cores(cpus, root), 2);
  const int64_t allowed = std::min(cores, cgroup_cores(root).value_or(cores));
  return static_cast<int>(std::clamp<int64_t>(allowed, 1, kMaxThreads));
}

int thread_budget() {
  if (const std::string chosen = environment_variable("HEADRACE_THREADS"); !chosen.empty()) {
    const int threads = parse_number<int>(chosen).value_or(0);
    if (threads < 1 || threads > kMaxThreads) {
      fail<Error>("HEADRACE_THREADS is ", quote(chosen), "; set it to a whole number from 1 to ",
                  kMaxThreads);
    }
    return threads;
  }
  return threads_for(allowed_cpus());
}

}  // namespace hr
