// Indexing that is a step of other operators.
#pragma once

#include "lower/node_context.h"

namespace hr::lower {

/// Reverses the first `lengths[i]` steps of each sequence in [steps, batch, ...].
Value reverse_sequences(Builder& b, Value x, Value lengths);

}  // namespace hr::lower
