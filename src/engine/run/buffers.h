// Checking the tensors that a caller gives for a run's outputs.
#pragma once

#include <span>

#include "graph/graph_def.h"
#include "headrace/tensor.h"

namespace hr {

/// Whether they have a byte in common.
bool overlap(const Tensor& a, const Tensor& b);

/// Throws InputError unless there is a writable buffer for each output, and no two overlap.
void check_buffers(const GraphDef& graph, std::span<Tensor> buffers);
/// Throws InputError unless each buffer has the type and the shape of its result.
void check_buffers_fit(const GraphDef& graph, std::span<const Tensor> buffers,
                       std::span<const Datum> results);

}  // namespace hr
