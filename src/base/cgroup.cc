#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/text.h"

namespace hr {
namespace {

using Path = std::filesystem::path;

std::optional<int64_t> cores_in(const Path& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounded down: a thread that is throttled in the middle of a step holds up all the others.
  return std::max<int64_t>(quota / period, 1);
}

std::optional<int64_t> free_memory_in(const Path& group) {
  int64_t limit = 0, bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> limit) &&
      !(std::ifstream(group / "memory.limit_in_bytes") >> limit))
    return std::nullopt;
  std::ifstream facts(group / "memory.stat");
  for (std::string name; facts >> name >> bytes;) {
    if (name == "anon" || name == "total_rss") limit -= bytes;
  }
  return std::max<int64_t>(limit, 0);
}

std::optional<int64_t> tightest(const Path& root, std::string_view controller,
                                std::optional<int64_t> (*limit_in)(const Path&)) {
  std::optional<int64_t> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() &&
        join(",", controllers, ",").find(join(",", controller, ",")) == std::string::npos)
      continue;
    const Path mount = root / "sys/fs/cgroup" / controllers;
    for (Path group = Path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      if (const auto limit = limit_in(mount / group)) least = std::min(*limit, least.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

std::optional<int64_t> cgroup_cores(const Path& root) { return tightest(root, "cpu", cores_in); }

std::optional<int64_t> cgroup_free_memory(const Path& root) {
  return tightest(root, "memory", free_memory_in);
}

}  // namespace hr
