// Loops unrolled into one program, for training.
#pragma once

#include <cstdint>
#include <functional>

#include "lower/driver/stage.h"

namespace hr::lower {

/// Lowers a loop's body once, from its inputs to its outputs.
using BodyLowerer = std::function<Values(Values inputs)>;

bool can_unroll(const NodeDef& node, int64_t opset);
/// Lowers a Loop or a Scan. Throws ModelError if the data decides when it ends.
Values unroll(Builder& b, const NodeContext& node, const BodyLowerer& lower_body);

/// Throws the ModelError for a node that cannot be part of one program.
[[noreturn]] void refuse_to_train(const NodeDef& node);
/// The same for the node that ended a stage of the first block.
[[noreturn]] void refuse_to_train(const Source& source, const Exit& exit);

}  // namespace hr::lower
