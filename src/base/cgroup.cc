#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "base/text.h"

namespace hr {
namespace {

using Path = std::filesystem::path;

// Nothing if the file is missing, or says "max".
std::optional<int64_t> number_in(const Path& path) {
  std::ifstream file(path);
  int64_t number = 0;
  file >> number;
  if (!file) return std::nullopt;
  return number;
}

std::optional<int64_t> cores_in(const Path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream version_2(group / "cpu.max");
  version_2 >> quota >> period;
  if (!version_2) {
    quota = number_in(group / "cpu.cfs_quota_us").value_or(0);
    period = number_in(group / "cpu.cfs_period_us").value_or(0);
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounded down: a thread that is throttled in the middle of a step holds up all the others.
  return std::max<int64_t>(quota / period, 1);
}

std::optional<int64_t> free_memory_in(const Path& group) {
  std::optional<int64_t> limit = number_in(group / "memory.max");
  if (!limit) limit = number_in(group / "memory.limit_in_bytes");
  if (!limit) return std::nullopt;

  int64_t used = 0;
  std::ifstream statistics(group / "memory.stat");
  std::string name;
  int64_t bytes = 0;
  while (statistics >> name >> bytes) {
    if (name == "anon" || name == "total_rss") used += bytes;
  }
  return std::max<int64_t>(*limit - used, 0);
}

// Version 1 lists a hierarchy's controllers. Version 2 has one hierarchy for all, and lists none.
bool has_controller(const std::string& controllers, std::string_view wanted) {
  return controllers.empty() || join(",", controllers, ",").find(join(",", wanted, ",")) != std::string::npos;
}

// The folders of this process's groups for a controller, and of all the groups above them.
std::vector<Path> groups_for(const Path& root, std::string_view controller) {
  std::vector<Path> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const size_t first_colon = line.find(':');
    const size_t second_colon = line.find(':', first_colon + 1);
    if (second_colon == std::string::npos) continue;
    const std::string controllers = line.substr(first_colon + 1, second_colon - first_colon - 1);
    if (!has_controller(controllers, controller)) continue;

    Path group = root / "sys/fs/cgroup" / controllers;
    groups.push_back(group);
    for (const Path& part : Path(line.substr(second_colon + 1)).relative_path()) {
      group /= part;
      groups.push_back(group);
    }
  }
  return groups;
}

std::optional<int64_t> tightest(const Path& root, std::string_view controller,
                                std::optional<int64_t> (*limit_in)(const Path&)) {
  std::optional<int64_t> least;
  for (const Path& group : groups_for(root, controller)) {
    const std::optional<int64_t> limit = limit_in(group);
    if (limit && (!least || *limit < *least)) least = limit;
  }
  return least;
}

}  // namespace

std::optional<int64_t> cgroup_cores(const Path& root) { return tightest(root, "cpu", cores_in); }

std::optional<int64_t> cgroup_free_memory(const Path& root) {
  return tightest(root, "memory", free_memory_in);
}

}  // namespace hr
