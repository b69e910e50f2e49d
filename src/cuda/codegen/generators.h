// A generator for each family of operations. `work_for` chooses among them.
#pragma once

#include "cuda/codegen/node_work.h"

namespace hr::cuda {

inline constexpr uint32_t kMayOverwriteFirst = 1;

// attention.cc
NodeWork attention(const Request& request);

// elementwise.cc
NodeWork elementwise(const Request& request);

// movement.cc
/// Broadcasts, transposes and slices.
NodeWork strided_copy(const Request& request);
NodeWork pad(const Request& request);
NodeWork concat(const Request& request);
NodeWork gather(const Request& request);
NodeWork gather_elements(const Request& request);
NodeWork look_up(const Request& request);
NodeWork scatter(const Request& request);
/// Every thread of a scatter goes through this many indices, so that updates keep their order.
int64_t indices_per_thread(const Request& scatter);

// products.cc
NodeWork matmul(const Request& request);
NodeWork convolution(const Request& request);
NodeWork pool(const Request& request);
/// cuDNN needs two spatial axes, so one with a single axis gets another of size 1.
Convolution convolution_for(const Shape& x, const Shape& weights, const Shape& result,
                            const ir::Window& window, bool may_round);

// reductions.cc
NodeWork reduce(const Request& request);
NodeWork arg_max(const Request& request);
NodeWork cumulate(const Request& request);
NodeWork resample(const Request& request);
NodeWork softmax_or_layer_norm(const Request& request);

// training.cc
NodeWork column_sums(const Request& request);
NodeWork weight_gradient(const Request& request);
KernelLaunch plain_weight_gradient(const Request& request, const LibraryCall& call);
NodeWork max_pool_indices(const Request& request);
NodeWork window_gradient(const Request& request);
NodeWork noise(const Request& request);
NodeWork update(const Request& request);

}  // namespace hr::cuda
