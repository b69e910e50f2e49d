// Rotary position embeddings as ONNX Runtime's operators take them.
#pragma once

#include <cstdint>

#include "lower/node_context.h"

namespace hr::lower {

/// Position ids as [batch or 1, length]. A single one stands for the first of consecutive positions.
Value positions_of(Builder& b, Value given, int64_t length);

/// Rotates `heads` by the angles at `positions`. The node's input `cos_input` is the table of their cosines,
/// and the next input that of their sines.
Value rotate_by_tables(Builder& b, const NodeContext& node, Value heads, Value positions, size_t cos_input,
                       bool interleaved);

}  // namespace hr::lower
