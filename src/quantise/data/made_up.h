#pragma once

#include <vector>

#include "quantise/data/samples.h"
#include "quantise/graph/layers.h"

namespace hr::quantise {

/// Random inputs that the model runs on, for measuring when there is no data. None if no guess fits.
Batches made_up_batches(const GraphDef& model, const std::vector<Layer>& layers);

}  // namespace hr::quantise
