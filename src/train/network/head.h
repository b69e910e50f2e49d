// A new last layer, for another number of classes.
#pragma once

#include <random>

#include "graph/graph_def.h"
#include "graph/graph_index.h"

namespace hr::train {

struct NewHead {
  Names weights;
  /// The stored shapes of later Reshape nodes, which had to follow the number of classes.
  Names changed_shapes;
};

/// Gives the last linear layer before the first output `classes` output features, and new weights. A model
/// that does not end in such a layer gets one added. Throws InputError.
NewHead replace_head(GraphDef& graph, int64_t classes, std::mt19937_64& random);

}  // namespace hr::train
