#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// Loads the module from beside the library, or from HEADRACE_CUDA_MODULE. Throws Error with what is missing.
const Module& open_module();

}  // namespace hr::cuda
