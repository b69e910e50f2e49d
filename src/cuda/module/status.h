// Checking the status of CUDA's calls.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <string>

#include "headrace/error.h"

namespace hr::cuda {

[[noreturn]] inline void fail_call(std::string_view call, std::string_view reason) {
  // CUDA would report the same failure again, to whichever library asks next.
  cudaGetLastError();
  throw Error(std::string(call.substr(0, call.find('('))) + " failed: " + std::string(reason));
}

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail_call(call, cudaGetErrorString(status));
}

#define HR_CHECK(call) check(call, #call)

/// For destructors. CUDA ends before some of them do, and is absent in a forked child.
template <class Release>
void releasing(const Release& release) noexcept {
  try {
    if (int count = 0; cudaGetDeviceCount(&count) == cudaSuccess) release();
  } catch (const Error& error) {
    std::fprintf(stderr, "headrace: warning: %s\n", error.what());
  }
}

/// Makes a GPU the thread's current one, and then gives the caller's back.
class OnGpu {
 public:
  explicit OnGpu(int index) : index_(index) {
    HR_CHECK(cudaGetDevice(&previous_));
    HR_CHECK(cudaSetDevice(index));
  }
  ~OnGpu() {
    if (previous_ != index_) releasing([&] { HR_CHECK(cudaSetDevice(previous_)); });
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

 private:
  int index_, previous_ = 0;
};

}  // namespace hr::cuda
