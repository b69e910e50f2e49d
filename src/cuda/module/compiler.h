// NVRTC, which needs neither a driver nor a GPU.
#pragma once

#include <string>

namespace hr::cuda {

/// "sm_90" for a compute capability of 90. For a GPU that NVRTC does not know, it is the newest older
/// "compute_N", whose PTX the driver translates. Throws Error if the GPU is too old.
std::string architecture_for(int capability);
/// Machine code or PTX. Throws Error with the compiler's messages.
std::string compile_for(const std::string& architecture, const std::string& source);
std::string compiler_version();

}  // namespace hr::cuda
