// cuBLAS and cuDNN. Both take the thread's current GPU.
#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// A handle that all threads share, and that is never destroyed.
Handle open_blas();
std::string blas_version();
Routines blas_routines(const Handle& blas, const Product& product, int32_t number);

std::string dnn_version();
Routines dnn_routines(int gpu, const Convolution& convolution, int32_t number);

}  // namespace hr::cuda
