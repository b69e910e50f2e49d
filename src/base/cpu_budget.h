#pragma once

#include <filesystem>
#include <optional>

namespace hr {

/// HEADRACE_THREADS, or else the cores that the affinity mask and the cgroup quota leave this process.
int thread_budget();

/// The tightest CPU quota on this process's cgroup (v1 or v2) or one above it, in whole cores.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

}  // namespace hr
