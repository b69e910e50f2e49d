#pragma once

#include "graph/graph_def.h"
#include "headrace/quantize.h"

namespace hr::quantise {

/// The same options with `data`, `labels` and `prepare` in place of a folder or a stream. A mean and a
/// deviation that a folder was given go into the model's metadata. Throws InputError.
QuantizeOptions with_data_as_arrays(QuantizeOptions options, GraphDef& model);

}  // namespace hr::quantise
