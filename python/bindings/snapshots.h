// Values that stay as they were when they entered a flow.
#pragma once

#include "interpreter.h"

namespace hr::python {

/// `value`, or a copy of it in which nobody else can change a container or a buffer. Its arrays are
/// read-only. `held` is how many references to `value` the caller's own frames hold, or 0 if those are
/// unknown.
nb::object snapshot(nb::handle value, Py_ssize_t held);
/// Whether a snapshot looks at its members.
bool is_container(nb::handle value);

}  // namespace hr::python
