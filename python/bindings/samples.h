// Python's arrays as the samples that training and quantising take.
#pragma once

#include <string>
#include <vector>

#include "headrace/trainer.h"
#include "interpreter.h"

namespace hr::python {

std::vector<Tensor> to_tensors(nb::handle arrays, const std::string& role = "the data");
/// From a dict or a list.
Samples to_samples(nb::handle given, const std::string& role = "the data");

}  // namespace hr::python
