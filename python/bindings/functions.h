// A message's header as the fields of a `headrace.Header`, in order, and back.
#pragma once

#include "headrace/message.h"
#include "interpreter.h"

namespace hr::python {

nb::tuple from_header(const Header& header);
Header to_header(const nb::tuple& fields);

}  // namespace hr::python
