#pragma once

#include "graph/graph_def.h"
#include "headrace/data.h"

namespace hr::quantise {

/// A random choice of a stream's samples, as many as quantising can use and a fixed budget holds. Data is
/// often sorted, so it reads to the end, unless the stream does not tell its length and may have none.
/// Inputs of different sizes are padded with zeros. Throws InputError.
DataBatch choose_samples(const DataStream& stream, const GraphDef& model, bool shows_progress);

}  // namespace hr::quantise
