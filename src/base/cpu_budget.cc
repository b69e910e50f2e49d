#include "base/cpu_budget.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>

#include "base/fail.h"

namespace hr {

static constexpr int kMostThreads = 1024;

static std::optional<int> quota_in(const std::filesystem::path& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounded down: a thread that is throttled in the middle of a step holds up all the others.
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, kMostThreads));
}

std::optional<int> cgroup_cores(const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && join(",", controllers, ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / controllers;
    for (auto group = std::filesystem::path(line.substr(second + 1)).relative_path();;
         group = group.parent_path()) {
      if (const auto cores = quota_in(mount / group)) tightest = std::min(*cores, tightest.value_or(*cores));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int thread_budget() {
  if (const char* chosen = std::getenv("HEADRACE_THREADS"); chosen != nullptr && *chosen != '\0') {
    const std::string_view text = chosen;
    int threads = 0;
    const char* end = std::from_chars(text.begin(), text.end(), threads).ptr;
    if (end != text.end() || threads < 1 || threads > kMostThreads) {
      fail<Error>("HEADRACE_THREADS is ", quote(text), "; set it to a whole number from 1 to ", kMostThreads);
    }
    return threads;
  }
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0;
  const int cores = has_mask ? CPU_COUNT(&allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::clamp(cores, 1, cgroup_cores().value_or(kMostThreads));
}

}  // namespace hr
