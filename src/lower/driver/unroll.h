// Loops written out turn by turn, for training.
#pragma once

#include <functional>

#include "lower/driver/stage.h"

namespace hr::lower {

bool can_unroll(const NodeDef& node, int64_t opset);
/// Of a Loop or a Scan. `turn` lowers its body once. Throws ModelError if the data decides when it ends.
Values unroll(Builder& b, const NodeContext& node, const std::function<Values(Values inputs)>& turn);

/// Throws the ModelError for a node that cannot be part of one program.
[[noreturn]] void refuse_to_train(const NodeDef& node);
/// The same for the one that ended a stage of the first block.
[[noreturn]] void refuse_to_train(const Source& source, const Exit& exit);

}  // namespace hr::lower
