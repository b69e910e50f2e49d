// Kernels that combine many terms into each result, in one fixed order.
#pragma once

#include <functional>

#include "cuda/kernel_writer.h"

namespace hr::cuda {

struct Folding {
  /// Expressions: `term` is in terms of `offset` and of `i`, which counts the terms of one result. `combined`
  /// is in terms of `p` and `q`, and `store` of `position` and `state`. A state has at most 16 bytes.
  struct Parts {
    Code state, identity, term, combined, store;
  };

  std::string_view name;
  /// How the offset moves over the results, and over the terms of one.
  Walk kept, reduced;
  std::function<Parts(KernelWriter&)> write;
};

/// Where there are too few results to fill the GPU, each is made in pieces, if the recipe `may_use_scratch`.
Recipe fold(const Request& request, const Folding& folding, bool may_use_scratch = true);

}  // namespace hr::cuda
