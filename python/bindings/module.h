// The parts of the extension module. Each is defined in the file of its name, and only module.cc calls them.
#pragma once

#include "interpreter.h"

namespace hr::python {

void bind_devices(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_models(nb::module_& module);
void bind_profiles(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_flows(nb::module_& module);
void bind_workers(nb::module_& module);
void bind_trainers(nb::module_& module);
void bind_quantising(nb::module_& module);
void bind_language_models(nb::module_& module);
void bind_servers(nb::module_& module);
void bind_command(nb::module_& module);

}  // namespace hr::python
