#pragma once

#include "graph/graph_def.h"
#include "headrace/data.h"

namespace hr::data {

/// Moves the targets that stand in `x` to `y`. Named tensors that are neither inputs nor targets, such as
/// ids, are dropped.
DataBatch with_targets_apart(DataBatch batch, const GraphDef& model);

}  // namespace hr::data
