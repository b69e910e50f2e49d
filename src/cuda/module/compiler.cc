#include "cuda/module/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <vector>

#include "headrace/error.h"

namespace hr::cuda {

static void check(nvrtcResult status, const std::string& details = "") {
  if (status != NVRTC_SUCCESS)
    throw Error(std::string("NVRTC failed: ") + nvrtcGetErrorString(status) + details);
}

static std::string dotted(int capability) {
  return std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

std::string architecture_for(int capability) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  // NVRTC lists them in rising order.
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, capability);
  if (newer == known.begin()) {
    throw Error("the GPU has compute capability " + dotted(capability) + ", but CUDA " + compiler_version() +
                " needs " + dotted(known.at(0)) + " or more; use a newer GPU, or the CPU");
  }
  const int nearest = *std::prev(newer);
  return (nearest == capability ? "sm_" : "compute_") + std::to_string(nearest);
}

std::string compile_for(const std::string& architecture, const std::string& source) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string target = "--gpu-architecture=" + architecture;
  // Formulas round after each operation, as the model's own do. Products ask for fused ones by name.
  const std::array options = {target.c_str(), "--std=c++17", "--fmad=false", "--minimal",
                              "--device-as-default-execution-space"};
  const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
  size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    check(status, "\n" + log);
  }
  const bool is_ptx = architecture.starts_with("compute_");
  check(is_ptx ? nvrtcGetPTXSize(program, &size) : nvrtcGetCUBINSize(program, &size));
  std::string binary(size, '\0');
  check(is_ptx ? nvrtcGetPTX(program, binary.data()) : nvrtcGetCUBIN(program, binary.data()));
  return binary;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return std::to_string(major) + "." + std::to_string(minor);
}

}  // namespace hr::cuda
