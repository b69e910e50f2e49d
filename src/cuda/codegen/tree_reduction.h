// Kernels that combine many terms into each result, in one fixed order.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/strided_shape.h"

namespace hr::cuda {

struct TreeReduction {
  struct Expressions {
    /// The type of a partial result, of at most 16 bytes.
    Code state;
    Code identity;
    /// The state for one term. It may use `offset`, and `i`, which counts the terms of one result.
    Code term;
    /// Of the states `p` and `q`.
    Code combine;
    /// Writes `state` as the result at `position`.
    Code store;
  };

  std::string_view name;
  std::vector<const char*> headers;
  /// How the offset moves over the results.
  StridedShape kept;
  /// How it moves over the terms of one result.
  StridedShape reduced;
  std::function<Expressions(KernelWriter&)> write;
};

/// With too few results to fill the GPU, it makes each in pieces, which a second kernel combines.
NodeWork reduction_work(const Request& request, const TreeReduction& reduction);
/// Always one kernel, which needs no scratch memory.
KernelLaunch reduction_kernel(const Request& request, const TreeReduction& reduction);

}  // namespace hr::cuda
