#pragma once

#include <cstdio>

#include "cuda/module/status.h"

namespace hr::cuda {

/// Makes a GPU the thread's current one while it lives. cudaSetDevice could not put things back as they were:
/// it would start up GPU 0 for a thread that had none.
class OnGpu {
 public:
  explicit OnGpu(int index);
  ~OnGpu();
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
};

/// False once the process is exiting, and in a forked child.
bool is_cuda_up();

/// For destructors, which cannot throw.
template <class Release>
void releasing(int gpu, const Release& release) noexcept {
  try {
    if (!is_cuda_up()) return;
    const OnGpu on(gpu);
    release();
  } catch (const Error& error) {
    std::fprintf(stderr, "headrace: warning: %s\n", error.what());
  }
}

}  // namespace hr::cuda
