#pragma once

namespace hr {

/// HEADRACE_THREADS, or else the cores that the affinity mask and the cgroup quota leave this process.
int thread_budget();

}  // namespace hr
