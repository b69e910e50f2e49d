#include "cuda/module/compiler.h"

#include <nvrtc.h>

#include <array>
#include <memory>

#include "headrace/error.h"

namespace hr::cuda {

static void check(nvrtcResult status, const std::string& details = "") {
  if (status != NVRTC_SUCCESS)
    throw Error(std::string("NVRTC failed: ") + nvrtcGetErrorString(status) + details);
}

std::string compile_for(int capability, const std::string& source) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(capability);
  // Formulas round after each operation, as the model's own do. Products ask for fused ones by name.
  const std::array options = {architecture.c_str(), "--std=c++17", "--fmad=false", "--minimal",
                              "--device-as-default-execution-space"};
  const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
  size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    check(status, "\n" + log);
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string binary(size, '\0');
  check(nvrtcGetCUBIN(program, binary.data()));
  return binary;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return std::to_string(major) + "." + std::to_string(minor);
}

}  // namespace hr::cuda
