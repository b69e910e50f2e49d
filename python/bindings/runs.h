// Running a model, at once or on a stream.
#pragma once

#include "headrace/model.h"
#include "interpreter.h"

namespace hr::python {

void bind_runs(nb::module_& module, nb::class_<Model>& model_class);

}  // namespace hr::python
