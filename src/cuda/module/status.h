// Checking the status of CUDA's calls.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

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

}  // namespace hr::cuda
