#pragma once

#include <filesystem>
#include <span>

namespace hr {

/// HEADRACE_THREADS, or else `threads_for` the CPUs of this process's affinity mask.
int thread_budget();

/// One thread for each physical core among `cpus`, within the cgroup's quota. A core's second hyperthread
/// shares its vector units and its cache, and every step would wait for both. But two CPUs always give two
/// threads: that is the smallest virtual machine, and it has no other way to overlap anything.
int threads_for(std::span<const int> cpus, const std::filesystem::path& root = "/");

}  // namespace hr
