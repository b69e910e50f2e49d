// Python objects as DataFlow functions.
#pragma once

#include "flow_graph/process_point.h"
#include "interpreter.h"

namespace hr::python::dataflow {

/// `ports` has a row for each function: its name, its inputs, its outputs, and whether it reads queues.
///
/// `start(device, instance, instance_count)` makes one instance of the node. It returns a callable,
/// `call(function_index, context, inputs)`, which returns a code.
void host_python_functions(ge::dflow::FunctionPp& point, const nb::list& ports, nb::handle start);

}  // namespace hr::python::dataflow
