// Python's arrays as the samples that training and quantising take.
#pragma once

#include <vector>

#include "headrace/trainer.h"
#include "interpreter.h"

namespace hr::python {

std::vector<Tensor> to_tensors(nb::handle arrays);
/// From a dict or a list.
Samples to_samples(nb::handle given);

}  // namespace hr::python
