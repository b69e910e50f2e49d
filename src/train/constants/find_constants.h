// A file stores a model's buffers and literals as it stores its parameters. This tells them apart again.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "train/network/layers.h"

namespace hr::train {

/// Those of the layers' tensors that are not meant to be trained. It goes by where a tensor is used and
/// what it holds, and by its name only where those leave it open. In doubt, a tensor is a weight.
std::set<std::string> find_constants(const GraphDef& graph, const std::vector<Layer>& layers);

}  // namespace hr::train
