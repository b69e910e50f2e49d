#pragma once

#include "quantise/graph/edits.h"

namespace hr::quantise {

/// Moves the batch norms, factors and terms that follow a convolution or a Gemm into its weights and bias.
void fold_batch_norms(GraphDef& graph);

}  // namespace hr::quantise
