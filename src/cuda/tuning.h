#pragma once

#include "cuda/driver.h"

namespace hr::cuda {

/// Times each on the GPU. Those that fail are passed over, so it may give null.
std::shared_ptr<const Algorithm> fastest_of(const Algorithms& algorithms, const Problem& problem,
                                            Driver& driver);

}  // namespace hr::cuda
