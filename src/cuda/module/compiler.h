// NVRTC, which needs neither a driver nor a GPU.
#pragma once

#include <string>

namespace hr::cuda {

/// Machine code for a compute capability such as 90. Throws Error with the compiler's messages.
std::string compile_for(int capability, const std::string& source);
std::string compiler_version();

}  // namespace hr::cuda
