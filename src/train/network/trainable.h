// The `trainable` option: which weights it chooses.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "headrace/trainer.h"
#include "train/network/layers.h"

namespace hr::train {

/// `constants` are those of the layers' tensors that are no weights. A name may come more than once. Throws
/// InputError.
Names choose_trainable(GraphDef& graph, const std::vector<Layer>& layers,
                       const std::set<std::string>& constants, const TrainerOptions& options);

}  // namespace hr::train
