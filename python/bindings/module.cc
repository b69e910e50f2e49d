#include "module.h"

#include "errors.h"

NB_MODULE(_core, module) {
  using namespace hr::python;
  // A flow whose function never returns is left behind on purpose.
  nb::set_leak_warnings(false);
  translate_errors();
  bind_devices(module);
  bind_graphs(module);
  bind_models(module);
  bind_functions(module);
  bind_flows(module);
  bind_workers(module);
  bind_trainers(module);
  bind_quantising(module);
  bind_language_models(module);
  bind_profiles(module);
  bind_servers(module);
  bind_command(module);
  module.def("collect", collect);
}
