#include "cuda/module/context.h"

#include <cuda.h>

#include <array>
#include <atomic>

namespace hr::cuda {
namespace {

void check(CUresult status, const char* call) {
  if (status != CUDA_SUCCESS)
    fail_call("a call of NVIDIA's driver", std::string(call) + " gave the error " + std::to_string(status));
}
using cuda::check;

// Looked up, so that the module loads without a driver and can say that it is missing.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kCuda13 = 13000;
  void* found = nullptr;
  HR_CHECK(cudaGetDriverEntryPointByVersion(name, &found, kCuda13, cudaEnableDefault));
  if (found == nullptr) fail_call(name, "the driver lacks it");
  return reinterpret_cast<Function*>(found);
}

struct Functions {
  decltype(cuDeviceGet)* get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDevicePrimaryCtxRetain)* retain_context =
      driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(cuCtxPushCurrent)* push_context = driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
  decltype(cuCtxPopCurrent)* pop_context = driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");
};

const Functions& driver() {
  static const Functions kFunctions;
  return kFunctions;
}

}  // namespace

DeviceGuard::DeviceGuard(int index) {
  constexpr size_t kMaxGpus = 256;
  static std::array<std::atomic<CUcontext>, kMaxGpus> contexts;
  CUcontext context = contexts.at(index);
  if (context == nullptr) {
    CUdevice device = 0;
    HR_CHECK(driver().get_device(&device, index));
    HR_CHECK(driver().retain_context(&context, device));
    contexts[index] = context;
  }
  HR_CHECK(driver().push_context(context));
}

DeviceGuard::~DeviceGuard() {
  CUcontext context = nullptr;
  const CUresult status = driver().pop_context(&context);
  if (status != CUDA_SUCCESS && is_cuda_up())
    std::fputs("headrace: warning: cuCtxPopCurrent failed\n", stderr);
}

bool is_cuda_up() {
  CUdevice device = 0;
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && driver().get_device(&device, 0) == CUDA_SUCCESS;
}

}  // namespace hr::cuda
