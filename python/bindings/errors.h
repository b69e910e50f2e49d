// C++ exceptions as those of `headrace.errors`.
#pragma once

#include <exception>

#include "interpreter.h"

namespace hr::python {

/// The Python exception that stands for a C++ one.
nb::object to_exception(const std::exception_ptr& error);

/// From now on, a Headrace error that leaves a binding is raised as its Python exception.
void translate_errors();

}  // namespace hr::python
