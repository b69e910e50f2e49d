// Goes through a subgraph's operators, and gives each to its rule.
#pragma once

#include <cstdint>

#include "formats/tflite/operator_context.h"

namespace hr::tflite {

/// Adds a subgraph's nodes to the scope's frame, and gives its outputs.
Bindings inline_subgraph(Scope scope, int64_t subgraph, const Bindings& inputs);

}  // namespace hr::tflite
