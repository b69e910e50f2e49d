// cuBLAS and cuDNN. Both take the thread's current GPU.
#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// A handle that all threads share, and that is never destroyed.
Handle open_blas();
std::string blas_version();
Algorithms blas_algorithms(const Handle& blas, const Gemm& gemm, int32_t number);

std::string dnn_version();
Algorithms dnn_algorithms(int gpu, const Convolution& convolution, int32_t number);

}  // namespace hr::cuda
