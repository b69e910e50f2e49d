// What a container allows this process, by its cgroup (v1 or v2) and those above it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace hr {

/// The tightest CPU quota, in whole cores.
std::optional<int64_t> cgroup_cores(const std::filesystem::path& root = "/");

/// The bytes left under the tightest memory limit. Cached files count as free.
std::optional<int64_t> cgroup_free_memory(const std::filesystem::path& root = "/");

}  // namespace hr
