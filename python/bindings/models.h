// What a model says about itself, as the tuples and dicts that the package unpacks.
#pragma once

#include <vector>

#include "headrace/model.h"
#include "interpreter.h"

namespace hr::python {

nb::list from_specs(const std::vector<TensorSpec>& specs);
nb::tuple from_summary(const ModelSummary& summary);
nb::object from_stats(const ModelStats& stats);

}  // namespace hr::python
