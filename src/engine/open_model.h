#pragma once

#include "cache/location.h"
#include "graph/graph_def.h"
#include "headrace/model.h"

namespace hr {

/// A model whose cache entries go to `location`, whatever the options' folder and key are.
Model open_model(GraphDef graph, const ModelOptions& options, cache::Location location);

}  // namespace hr
