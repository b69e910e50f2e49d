// The parts of the extension behind headrace.dataflow. It links to the package's main extension, for the GIL
// and for arrays.
#pragma once

#include "interpreter.h"

namespace hr::python::dataflow {

void bind_envelope(nb::module_& module);
void bind_function_context(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_session(nb::module_& module);

}  // namespace hr::python::dataflow
