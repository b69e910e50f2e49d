// The parts of the extension module. Each is defined in the file of its name, and only module.cc calls them.
#pragma once

#include "interpreter.h"

namespace ge::dflow {
class FunctionPp;
}

namespace hr::python {

void bind_devices(nb::module_& module);
void bind_models(nb::module_& module);
void bind_profiles(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_flows(nb::module_& module);
void bind_workers(nb::module_& module);
void bind_trainers(nb::module_& module);
void bind_command(nb::module_& module);
void bind_dataflow(nb::module_& module);
void bind_dataflow_functions(nb::module_& module);

/// `ports` has a name, inputs, outputs and whether it streams, for each function. `make` gets the device, the
/// instance and their count, and gives a callable, which gets a function's number, a context and the inputs,
/// and gives a code.
void host_python_functions(ge::dflow::FunctionPp& point, const nb::list& ports, nb::handle make);

}  // namespace hr::python
