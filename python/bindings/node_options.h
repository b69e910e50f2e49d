// A node's options as the dict that `FlowNode` makes, and back.
#pragma once

#include "headrace/flow_node.h"
#include "interpreter.h"

namespace hr::python {

NodeOptions to_node_options(const nb::dict& given);
nb::dict from_node_options(const NodeOptions& options);

}  // namespace hr::python
