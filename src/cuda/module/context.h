#pragma once

#include <cstdio>

#include "cuda/module/status.h"

namespace hr::cuda {

/// Makes a GPU the thread's current one while it lives. cudaSetDevice could not put things back as they were:
/// it would start up GPU 0 for a thread that had none.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
};

/// False once the process is exiting, and in a forked child.
bool is_cuda_up();

/// Calls `release` with that GPU current. It is for destructors, so a failure is only a warning.
template <class Release>
void release_on_gpu(int gpu, const Release& release) noexcept {
  try {
    if (!is_cuda_up()) return;
    const DeviceGuard guard(gpu);
    release();
  } catch (const Error& error) {
    std::fprintf(stderr, "headrace: warning: %s\n", error.what());
  }
}

}  // namespace hr::cuda
