#include "module.h"

NB_MODULE(_bindings, module) {
  using namespace hr::python::dataflow;
  bind_envelope(module);
  bind_function_context(module);
  bind_graphs(module);
  bind_session(module);
}
