// cuBLAS and cuDNN. Both take the thread's current GPU.
#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// A handle that all threads share.
Handle open_blas();
std::string blas_version();
Routines blas_routines(const Handle& blas, const Product& product, int32_t number);

/// A handle for one thread at a time.
Handle open_dnn();
std::string dnn_version();
Routines dnn_routines(const Handle& dnn, const Convolution& convolution, int32_t number);

}  // namespace hr::cuda
